"""Checks that an op answers alike on the CPU, on the GPU and inside engines."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels

from tftrt_ops.conversion import pipeline
from tftrt_ops.errors import FallbackError, SetupError
from tftrt_ops.model import compare, files, graphs
from tftrt_ops.native import host
from tftrt_ops.ops import registry
from tftrt_ops.ops.cuda import guards, plan
from tftrt_ops.runtime import backends, evidence, loading

Tensors = dict[str, tf.Tensor]

_TOLERANCES = {tf.float16: 2e-3, tf.bfloat16: 2e-2, tf.float32: 1e-5, tf.float64: 1e-12}
_NO_GPU = "TensorFlow sees no GPU"
_OPTIONS: dict[str, Any] = {"minimum_segment_size": 1, "rewrite_stock_ops": False}


@dataclasses.dataclass
class OpCheck:
    """Each of the stages "cpu", "gpu", "plugin" and "reloaded" is in `ran` or in `skipped`."""

    ran: dict[str, float] = dataclasses.field(default_factory=dict)  # The largest difference.
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # The reason.
    in_segment: bool = False  # Whether conversion put every custom op inside an engine node.

    def __str__(self) -> str:
        lines = [f"{stage}: ran, largest difference {gap:.3g}" for stage, gap in self.ran.items()]
        lines += [f"{stage}: not run, because {why}" for stage, why in self.skipped.items()]
        return "\n".join([*lines, f"in a TF-TRT segment: {'yes' if self.in_segment else 'no'}"])


def _without_gpu_kernel(ops: set[str]) -> str | None:
    for op in sorted(ops):
        registered = kernels.get_registered_kernels_for_op(op).kernel
        if not any(kernel.device_type == "GPU" for kernel in registered):
            return op
    return None


class _Check:
    def __init__(
        self, call: Callable[..., Tensors], inputs: Tensors, tolerance: float | None
    ) -> None:
        self.result, self._inputs, self._tolerance = OpCheck(), inputs, tolerance
        self._call = call
        specs = {name: tf.TensorSpec.from_tensor(tensor, name) for name, tensor in inputs.items()}
        with tf.device("CPU"):
            self._expected = call(**inputs)
        self._function = tf.function(call, autograph=False).get_concrete_function(**specs)
        used = {node.op for node in graphs.all_nodes(self._function.graph.as_graph_def())}
        self._ops: set[str] = used & registry.ops_for_engines()
        if not self._ops:
            raise ValueError("fn calls no op that has a definition or a registered plugin.")

    def on_cpu(self) -> None:
        """The graph against the eager call, which also checks the static shapes."""
        with tf.device("CPU"):
            self._compare("cpu", self._function(**self._inputs))
        for name, static in self._function.structured_outputs.items():
            if not static.shape.is_compatible_with(actual := self._expected[name].shape):
                raise AssertionError(
                    f"{name} has the shape {actual}, but {static.shape} in a graph"
                )

    def on_gpu(self) -> None:
        if host.gpu_name() is None:
            self.result.skipped["gpu"] = _NO_GPU
        elif missing := _without_gpu_kernel(self._ops):
            self.result.skipped["gpu"] = f"{missing} has no GPU kernel"
        else:
            with tf.device("GPU"):
                if plan.OP in self._ops:
                    with guards.around_eager_calls():
                        self._compare("gpu", self._call(**self._inputs))
                self._compare("gpu", self._call(**self._inputs))

    def in_engines(self, work: Path) -> None:
        plain = work / "plain"
        tf.saved_model.save(tf.Module(), str(plain), self._function)
        try:
            planned = pipeline.inspect(plain, **_OPTIONS)
        except SetupError as error:
            return self._skip_engines(str(error))
        if outside := [node for node in planned.outside if node.op in self._ops]:
            return self._skip_engines(f"{outside[0].op} stays outside: {outside[0].reason}")
        if lost := self._ops - {node.op for node in planned.plugins}:
            return self._skip_engines(f"{min(lost)} was optimized away, as its inputs are constant")
        self.result.in_segment = True
        if host.gpu_name() is None:
            return self._skip_engines(_NO_GPU)
        counted = {op for op in self._ops if registry.plugin_ops()[op].counted}
        if missing := _without_gpu_kernel(counted):
            return self._skip_engines(f"{missing} has no GPU kernel")

        # A model saved with no engine builds one as it loads, whose plugins were never serialized.
        with backends.get(planned.backend).builder_held():
            for stage, folder in (("plugin", work / "portable"), ("reloaded", work / "converted")):
                options = {**_OPTIONS, "tolerance": math.inf, "save_engines": stage == "reloaded"}
                pipeline.convert(plain, folder, [self._inputs], **options)
                self._compare(stage, self._run_plugins(stage, folder, counted))

    def _skip_engines(self, why: str) -> None:
        self.result.skipped.update(plugin=why, reloaded=why)

    def _run_plugins(self, stage: str, folder: Path, counted: set[str]) -> Tensors:
        model = loading.load(folder, rebuild=False)
        try:
            with evidence.engines_must_run(model.engine_names) as watch:
                outputs: Tensors = model(**self._inputs)
        except FallbackError as error:
            raise AssertionError(f"{stage}: the engine did not run. {error}") from None
        if idle := counted - watch.plugin_runs().keys():
            raise AssertionError(f"{stage}: TensorRT never called {', '.join(sorted(idle))}")
        return outputs

    def _compare(self, stage: str, outputs: Tensors) -> None:
        largest = 0.0
        for name, expected in self._expected.items():
            actual = outputs[name]
            if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
                raise AssertionError(
                    f"{stage}: {name} is {actual.dtype.name}{actual.shape}, and on the CPU it is "
                    f"{expected.dtype.name}{expected.shape}"
                )
            allowed = _TOLERANCES.get(expected.dtype, 0.0)
            if self._tolerance is not None and expected.dtype.is_floating:
                allowed = self._tolerance
            gap, error = compare.difference(expected, actual)
            if error > allowed:
                raise AssertionError(
                    f"{stage}: {name} differs from the CPU's by up to {gap:.3g}. That is an error "
                    f"of {error:.3g}, and the tolerance is {allowed:g}."
                )
            largest = max(largest, gap)
        self.result.ran[stage] = largest


def check_op(
    fn: Callable[..., Any], /, *inputs: Any, tolerance: float | None = None, **attrs: Any
) -> OpCheck:
    """Compares `fn(*inputs, **attrs)`, called eagerly on the CPU, with the same in a graph, on the
    GPU, as a plugin in an FP32 engine, and in that engine after a save and a load.

    Raises AssertionError if one differs, or if an engine falls back. The result says which stages
    could not run here, and why. `tolerance` is the largest error in a float output, relative to
    its largest value; the default depends on the type. Other outputs must be equal.

    On the GPU, a `cuda_op` that `fn` calls eagerly first runs with guard bands, and fails if it
    writes outside its outputs and workspaces, or leaves part of an output unwritten.
    """
    if not inputs:
        raise ValueError("check_op needs at least one input: TensorFlow folds an op that has none.")
    tensors = {f"input_{i}": tf.convert_to_tensor(value) for i, value in enumerate(inputs)}

    def call(**named: tf.Tensor) -> Tensors:
        results: Sequence[tf.Tensor] = tf.nest.flatten(fn(*(named[n] for n in tensors), **attrs))
        return {f"output_{i}": result for i, result in enumerate(results)}

    check = _Check(call, tensors, tolerance)
    check.on_cpu()
    check.on_gpu()
    with files.scratch() as work:
        check.in_engines(work)
    return check.result
