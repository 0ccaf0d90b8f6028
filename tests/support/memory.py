"""Host and device buffers of exact sizes, so that sanitizers see any access past them."""

import ctypes
import functools

import numpy as np

POISON = 0xA5


@functools.cache
def driver():
    """The CUDA driver with a context made current, or None if there is no GPU."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    context = ctypes.c_void_p()
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        return None
    cuda.cuCtxSetCurrent(context)
    return cuda


def _call(name, *args):
    result = getattr(driver(), name)(
        *(ctypes.c_uint64(a) if isinstance(a, int) else a for a in args)
    )
    assert result == 0, f"{name} gave CUDA error {result}"


class HostBuffer:
    on_gpu = False

    def __init__(self, size, offset=0):
        self._bytes = np.empty(size + offset, np.uint8)[offset:]
        self.address = self._bytes.ctypes.data

    def write(self, array):
        self._bytes[:] = np.frombuffer(array.tobytes(), np.uint8)

    def poison(self):
        self._bytes[:] = POISON

    def read(self, dtype, shape):
        return np.frombuffer(self._bytes.tobytes(), dtype, int(np.prod(shape))).reshape(shape)


class DeviceBuffer:
    on_gpu = True

    def __init__(self, size, offset=0):
        self._size, self._base = size, ctypes.c_uint64()
        if size:
            _call("cuMemAlloc_v2", ctypes.byref(self._base), size + offset)
        self.address = self._base.value + offset if size else 0

    def __del__(self):
        if self._base.value:
            driver().cuMemFree_v2(self._base)

    def write(self, array):
        if self._size:
            _call("cuMemcpyHtoD_v2", self.address, array.tobytes(), self._size)

    def poison(self):
        if self._size:
            _call("cuMemsetD8_v2", self.address, POISON, self._size)

    def read(self, dtype, shape):
        _call("cuCtxSynchronize")
        array = np.empty(shape, dtype)
        if array.nbytes:
            _call("cuMemcpyDtoH_v2", array.ctypes.data, self.address, array.nbytes)
        return array
