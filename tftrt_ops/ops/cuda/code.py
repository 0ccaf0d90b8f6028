"""An op's GPU code: its PTX for each type, and the kernels that this holds."""

import ctypes
import dataclasses
import functools
import json
import linecache
import re
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.errors import InputError
from tftrt_ops.ops.cuda import nvrtc

C_TYPES = {tf.float32: "float", tf.float16: "__half", tf.int32: "int"}

# From NVRTC 12.3 on, the header of CUDA 12.3 defines __half's constructors out of line, and a later
# NVRTC then leaves calls to them unresolved. So the header is shown an earlier version.
_PRELUDE = """\
#undef __CUDACC_VER_MINOR__
#define __CUDACC_VER_MINOR__ 2
#include <cuda_fp16.h>
#undef __CUDACC_VER_MINOR__
#define __CUDACC_VER_MINOR__ {minor}
#define INFINITY __int_as_float(0x7f800000)
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
"""
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?")
_PTX_TYPE = re.compile(r"\.([usfb](?:8|16|32|64))\s[^\[]*$")
_UNDEFINED = re.compile(r"\.extern\s+\.func\s+(?:\([^)]*\)\s*)?([\w$]+)")
_FROM_THE_DRIVER = ("__assertfail", "free", "malloc", "vprintf")
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")


@dataclasses.dataclass(frozen=True)
class Parameter:
    ptx: str  # Such as "u32". It is empty for a struct.
    cpp: str  # Such as "float const*". It is empty for ready PTX and for `extern "C"`.


@dataclasses.dataclass(frozen=True)
class Kernel:
    entry: str
    parameters: Sequence[Parameter]


def _demangle(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    address = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    if not address:
        return symbol
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text


def _kernel(entry: str, declared: str) -> tuple[str, Kernel]:
    """Its name as the source spells it, and the kernel."""
    found = (_PTX_TYPE.search(part) for part in declared.split(",") if part.strip())
    ptx_types = [match[1] if match else "" for match in found]
    signature = _demangle(entry).replace("(anonymous namespace)::", "").removeprefix("void ")
    name, _, rest = signature.rpartition("(")
    cpp_types = re.split(r", (?![^<]*>)", rest.removesuffix(")"))
    if not name or len(cpp_types) != len(ptx_types):
        cpp_types = [""] * len(ptx_types)
    return name or entry, Kernel(entry, [*map(Parameter, ptx_types, cpp_types)])


class Module:
    def __init__(self, ptx: str) -> None:
        self.ptx = re.sub(r"[^ -~\n\t]", " ", ptx)  # The stored form takes no other characters.
        code = _COMMENT.sub("", self.ptx)
        self._kernels = [_kernel(*found) for found in _ENTRY.findall(code)]
        for symbol in _UNDEFINED.findall(code):
            if symbol not in _FROM_THE_DRIVER:
                raise InputError(f"It calls {_demangle(symbol)}, which its code does not define.")

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._kernels]

    def kernel(self, name: str) -> Kernel:
        found = [kernel for own, kernel in self._kernels if own == name]
        if len(found) != 1:
            raise InputError(f"It needs one kernel named {name!r}, and its code has {self.names}.")
        return found[0]


def uses_type(source: str) -> bool:
    return bool(re.search(r"\bT\b", _COMMENT.sub("", source)))


def located(source: str, file: str) -> str:
    """The source, marked so that the compiler names the lines of the file that holds it."""
    before, found, _ = "".join(linecache.getlines(file)).partition(source)
    line, name = (before.count("\n") + 1, file) if found else (1, "<source>")
    return f"#line {line} {json.dumps(name, ensure_ascii=False)}\n{source}"


@functools.lru_cache(maxsize=256)
def compiled(source: str, dtype: tf.DType, options: tuple[str, ...]) -> Module:
    try:
        prelude = _PRELUDE.format(minor=nvrtc.minor_version())
        text = f"{prelude}typedef {C_TYPES[dtype]} T;\n{source}\n"
        return Module(nvrtc.compile_to_ptx(text, options))
    except InputError as error:
        raise InputError(f"Its source does not compile for {dtype.name}:\n{error}") from None
