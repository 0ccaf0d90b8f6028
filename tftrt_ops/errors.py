"""The package's exceptions and warnings."""

import re

_NO_GPU_LIBRARY = re.compile(
    r"\bno (DNN|BLAS) (for|found|in|support)\b[\w ]*|DNN library initialization failed",
    re.IGNORECASE,
)


class SetupError(ImportError):
    """Something that the package needs is missing or does not match. The text has the remedy."""


class InputError(ValueError):
    """An argument, a file or a model that the user gave is at fault."""

    __init__ = Exception.__init__  # Only then does AutoGraph keep the type of an error.


class ConversionError(RuntimeError):
    """A converted model failed a check. Nothing was written."""

    def __init__(self, message: str, report: object = None) -> None:
        super().__init__(message)
        self.report = report


class LoadError(RuntimeError):
    """A saved model cannot be served in this process."""


class DiskFullError(OSError):
    """A write found no space. The text says on which disk."""


class FallbackError(RuntimeError):
    """In strict mode, a call would have run outside its engines."""


class FallbackWarning(RuntimeWarning):
    """Work that was meant for an engine runs in TensorFlow, or an engine was rebuilt."""


def gpu_library_fault(error: Exception) -> SetupError | None:
    """TensorFlow starts cuDNN and cuBLAS in the first op that needs them, and blames that op."""
    found = _NO_GPU_LIBRARY.search(str(error))
    return found and SetupError(
        f"TensorFlow could not start cuDNN or cuBLAS ({found[0]}). If other processes hold the "
        "GPU's memory, stop them, or set TF_FORCE_GPU_ALLOW_GROWTH=true for each that uses "
        "TensorFlow. Otherwise, install the gpu extra."
    )
