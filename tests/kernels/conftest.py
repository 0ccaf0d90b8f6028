import pytest
from support import memory


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def buffer(request):
    return memory.DeviceBuffer if request.param == "gpu" else memory.HostBuffer
