import pytest
import soundfile

from helpers import SAMPLE_RATE, synthesize_clip


@pytest.fixture
def write_group(tmp_path):
    """Write synthetic clips named by a format string under `data`, and return their paths."""
    takes = iter(range(100, 1000))

    def write(pattern, count=4, **options):
        paths = [tmp_path / "data" / pattern.format(index) for index in range(count)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, synthesize_clip(next(takes), **options), SAMPLE_RATE)
        return paths

    return write
