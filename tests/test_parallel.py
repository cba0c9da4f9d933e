import pytest

from asd_edge.parallel import map_prefetched


def test_an_error_of_the_items_follows_the_earlier_outputs():
    def iter_items():
        yield from range(3)
        raise OSError("read failed")

    outputs = map_prefetched(str, iter_items(), workers=4)
    assert [next(outputs) for _ in range(3)] == ["0", "1", "2"]
    with pytest.raises(OSError, match="read failed"):
        next(outputs)
