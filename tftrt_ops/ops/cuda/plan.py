"""Records what a launch function asks of the GPU, and writes the stored form of docs/formats.md."""

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from tftrt_ops.errors import InputError
from tftrt_ops.ops import shape_rules
from tftrt_ops.ops.cuda import arguments
from tftrt_ops.ops.cuda.arguments import Argument, Buffer
from tftrt_ops.ops.cuda.code import C_TYPES, Module
from tftrt_ops.ops.shape_rules import Size, formula

OP = "TftrtCudaOp"
FORMAT_VERSION = 1
ANY_RANK = -1


def _three(sizes: Size | int | Sequence[Size | int]) -> list[str]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    if not 1 <= len(listed) <= 3:
        raise InputError(f"A grid or a block has 1 to 3 sizes, got {len(listed)}.")
    return [formula(size) for size in [*listed, 1, 1][:3]]


class Gpu:
    """What a launch function is given. Its calls are recorded, and run in order on one stream."""

    ceil_div = staticmethod(shape_rules.ceil_div)
    minimum = staticmethod(shape_rules.minimum)
    maximum = staticmethod(shape_rules.maximum)

    def __init__(self, module: Module, output_types: Sequence[tf.DType]) -> None:
        self.module, self.output_types = module, output_types
        self.outputs: list[Buffer] = []
        self.workspaces: list[Buffer] = []
        self.checks: list[str] = []
        self._steps: list[list[Buffer | str]] = []

    def output(self, shape: Sequence[Size | int], zeroed: bool = False) -> Buffer:
        """The next output. It has the type of the function's result in that position."""
        index, count = len(self.outputs), len(self.output_types)
        if index == count:
            raise InputError(f"Its function returns {count}, and its launch makes more outputs.")
        made = Buffer(f"output_{index}", self.output_types[index], tuple(shape), f"out:{index}")
        self.outputs.append(made)
        return self._cleared(made) if zeroed else made

    def workspace(
        self, count: Size | int, dtype: tf.DType = tf.float32, zeroed: bool = False
    ) -> Buffer:
        """Scratch memory of `count` elements, which lasts for one call."""
        if isinstance(count, Size) and count.least is None:
            raise InputError(
                "A workspace must not shrink when an input grows, because an engine reserves it "
                "for its largest shapes. Do not subtract a size, divide by one, or multiply what "
                "may be negative."
            )
        if tf.as_dtype(dtype) not in C_TYPES:
            raise InputError(f"A workspace holds float32, float16 or int32, got {dtype!r}.")
        index = len(self.workspaces)
        made = Buffer(f"workspace_{index}", tf.as_dtype(dtype), (count,), f"work:{index}")
        self.workspaces.append(made)
        return self._cleared(made) if zeroed else made

    def launch(
        self,
        kernel: str,
        *args: Argument,
        grid: Size | int | Sequence[Size | int],
        block: Size | int | Sequence[Size | int],
        shared: Size | int = 0,
    ) -> None:
        """`shared` is the bytes of dynamic shared memory. A launch with no threads is skipped."""
        found = self.module.kernel(kernel)
        if len(args) != len(found.parameters):
            raise InputError(f"{kernel} takes {len(found.parameters)} arguments, got {len(args)}.")
        encoded = [
            arguments.encode(value, parameter, f"Parameter {i + 1} of {kernel}")
            for i, (value, parameter) in enumerate(zip(args, found.parameters, strict=True))
        ]
        sizes = [*_three(grid), *_three(block), formula(shared)]
        self._steps.append(["launch", found.entry, *sizes, *encoded])

    def require_equal(self, a: Size | int, b: Size | int) -> None:
        self.checks.append(f"equal {formula(a)} {formula(b)}")

    def require_at_most(self, a: Size | int, b: Size | int) -> None:
        self.checks.append(f"most {formula(a)} {formula(b)}")

    def _cleared(self, buffer: Buffer) -> Buffer:
        self._steps.append(["fill", buffer, formula(buffer.bytes), "0"])
        return buffer

    def steps(self, place: Callable[[Buffer], str] = lambda buffer: buffer.place) -> list[str]:
        return [
            " ".join(place(word) if isinstance(word, Buffer) else word for word in step)
            for step in self._steps
        ]


@dataclasses.dataclass(frozen=True)
class Port:
    name: str
    dtype: tf.DType
    rank: int


@dataclasses.dataclass(frozen=True)
class Variant:
    dtype: tf.DType
    steps: Sequence[str]
    ptx: str

    @classmethod
    def of(cls, dtype: tf.DType, gpu: Gpu) -> "Variant":
        workspaces = [f"workspace {formula(buffer.bytes)}" for buffer in gpu.workspaces]
        return cls(dtype, [*workspaces, *gpu.steps()], gpu.module.ptx)


def write(
    name: str,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    rule: Sequence[str],
    variants: Sequence[Variant],
) -> str:
    lines = [f"cuda_op {FORMAT_VERSION} {name}"]
    for side, ports in (("input", inputs), ("output", outputs)):
        lines += [f"{side} {port.name} {port.dtype.name} {port.rank}" for port in ports]
    text = "".join(f"{line}\n" for line in [*lines, *rule])
    for variant in variants:
        lines = [f"variant {variant.dtype.name}", *variant.steps, f"ptx {len(variant.ptx)}"]
        text += "\n".join([*lines, variant.ptx])
    return text


def outline(program: str) -> tuple[list[str], bool]:
    """The names of a program's inputs, and whether it is elementwise."""
    lines = program.partition("\nvariant ")[0].split("\n")
    return [line.split()[1] for line in lines if line.startswith("input ")], "elementwise" in lines
