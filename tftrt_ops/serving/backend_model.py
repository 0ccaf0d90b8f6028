"""The model.py that Triton's Python backend runs: PyTriton's, with two additions.

PyTriton alone can fail only a whole batch, so one client's bad request would fail its neighbours',
and it cannot carry an empty tensor. This file and wire.py are copied beside PyTriton's model, which
is renamed proxy.py. The package never imports this file.
"""

import dataclasses
import importlib
from typing import Any

import triton_python_backend_utils as backend

from . import wire

_proxy: Any = importlib.import_module(".proxy", __package__)
_stock_request, _stock_response = _proxy.TritonRequestsServer._wrap_request, _proxy._wrap_response


def _wrap_request(*args: Any) -> Any:
    request = _stock_request(*args)
    return dataclasses.replace(request, data=wire.pack(request.data))


def _wrap_response(response: Any, *args: Any) -> Any:
    if message := wire.error_in(response.data):
        error = backend.TritonError(message, backend.TritonError.INVALID_ARG)
        return backend.InferenceResponse(error=error)
    return _stock_response(dataclasses.replace(response, data=wire.unpack(response.data)), *args)


_proxy.TritonRequestsServer._wrap_request, _proxy._wrap_response = _wrap_request, _wrap_response
TritonPythonModel = _proxy.TritonPythonModel
