import pytest

from tftrt_ops.conversion import engines


@pytest.fixture(scope="session", autouse=True)
def one_builder():
    with engines.builder_held():
        yield
