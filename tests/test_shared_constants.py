from asd_edge import shared_constants


def test_every_constant_is_declared_with_the_type_of_its_value():
    types = {name: type(value) for name, value in shared_constants.read_constants().items()}
    assert types == shared_constants.__annotations__
