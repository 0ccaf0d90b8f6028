"""TensorFlow's TrtGraphConverterV2, with better defaults and fewer demands on the host."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message
from tensorflow.python.compiler.tensorrt import trt_convert as stock

from tftrt_ops.errors import ConversionError, InputError
from tftrt_ops.model import compare, manifest
from tftrt_ops.model.report import Node
from tftrt_ops.model.settings import DEFAULT_WORKSPACE_BYTES
from tftrt_ops.native import host
from tftrt_ops.tftrt import bodies, engines, fast_calls, freezing, nodes, overrides, segmenting
from tftrt_ops.tftrt.grappler import FETCHES, Grappler

# What TensorFlow raises for a graph that it cannot edit, import or run.
_GRAPH_ERRORS = (ValueError, TypeError, LookupError, tf.errors.OpError, message.Error)


def refusal(key: str, error: Exception) -> ConversionError:
    """TensorFlow's message may go on to list every attribute of a node."""
    text = compare.cause_of(error) if isinstance(error, tf.errors.OpError) else str(error)
    lines = text.strip().splitlines() or [type(error).__name__]
    cause = lines[0].partition("; NodeDef")[0].partition(" {{")[0][:160].rstrip(". ")
    return ConversionError(
        f"TF-TRT cannot convert {key} ({cause}). The default backend of tftrt_ops.convert does "
        "not use TF-TRT, and may convert it."
    )


class TrtGraphConverterV2(stock.TrtGraphConverterV2):  # type: ignore[misc]
    """Takes the stock converter's arguments and has its methods.

    It defaults to dynamic shapes, accepts TensorRT 8.6.0, converts on a host with no GPU, gives
    engines unique names, lets no engine cross a branch and keeps FP16 mode from rounding integers.
    `minimum_segment_size=None` means 3, except for segments with a plugin. `rewrite_stock_ops`
    moves stock ops that TF-TRT cannot convert onto this package's kernels. `gathers_as_plugins`
    does so for float gathers, which TensorRT sometimes fails to fuse. `fast_calls` lets the engines
    replay repeated shapes as CUDA graphs. `exclude` and `keep_assertions` are as in `convert`.
    """

    def __init__(
        self,
        input_saved_model_dir: str | os.PathLike[str] | None = None,
        input_saved_model_tags: list[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        use_dynamic_shape: bool | None = None,
        dynamic_shape_profile_strategy: str | None = None,
        max_workspace_size_bytes: int = DEFAULT_WORKSPACE_BYTES,
        precision_mode: str = "FP32",
        minimum_segment_size: int | None = 3,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        allow_build_at_runtime: bool = True,
        conversion_params: Any = None,
        *,
        rewrite_stock_ops: bool = False,
        gathers_as_plugins: bool = False,
        fast_calls: bool = True,
        exclude: Collection[str] = (),
        keep_assertions: bool = False,
    ) -> None:
        overrides.initialize(
            self,
            input_saved_model_dir and os.fspath(input_saved_model_dir),
            input_saved_model_tags,
            input_saved_model_signature_key,
            use_dynamic_shape is None or use_dynamic_shape,
            dynamic_shape_profile_strategy,
            max_workspace_size_bytes,
            precision_mode,
            1 if minimum_segment_size is None else minimum_segment_size,
            maximum_cached_engines,
            use_calibration,
            allow_build_at_runtime,
            conversion_params,
        )
        self._options = segmenting.Options(
            rewrite_stock_ops,
            minimum_segment_size is None,
            gathers_as_plugins,
            (exclude,) if isinstance(exclude, str) else exclude,
        )
        self._fast_calls, self._keep_assertions = fast_calls, keep_assertions
        self.segmented: segmenting.Segmented | None = None
        self.assertions: list[Node] = []  # Those that were dropped.

    @property
    def function(self) -> Any:
        return self._converted_func

    def convert(self, calibration_input_fn: Callable[[], Any] | None = None) -> Any:
        loaded = tf.saved_model.load(self._input_saved_model_dir, self._input_saved_model_tags)
        return self.convert_loaded(loaded, calibration_input_fn, {})

    def convert_loaded(
        self,
        loaded: Any,
        calibration_input_fn: Callable[[], Any] | None,
        left_out: Mapping[str, str],
    ) -> Any:
        """`convert`, for a model that is loaded already. `left_out` has nodes, and the reasons."""
        key = self._input_saved_model_signature_key
        if key not in loaded.signatures:
            raise KeyError(f"The model has no signature {key}.")
        if self._need_calibration and host.gpu_name() is None:
            raise InputError("INT8 calibration needs a GPU, and TensorFlow sees none.")
        if self._need_calibration != bool(calibration_input_fn):
            raise InputError(
                "Give calibration_input_fn if INT8 is to be calibrated, and only then."
            )
        self._options = dataclasses.replace(self._options, left_out=left_out)

        def freeze(function: Any) -> Any:
            frozen = freezing.freeze(function, self._keep_assertions)
            self.assertions = frozen.assertions
            return frozen.function

        try:
            overrides.convert(self, loaded, freeze, calibration_input_fn)
        except InputError:
            raise
        except _GRAPH_ERRORS as error:
            raise refusal(key, error) from error
        return self.function

    def build(self, input_fn: Callable[[], Any]) -> None:
        """The stock method builds by running the first input, which takes only some branches."""
        has_branches = self._converted and bodies.exist_in(self._converted_graph_def)
        seen = []

        def remembering() -> Iterator[Any]:
            for given in input_fn():
                seen.append(given)
                yield given

        with engines.builder_held():
            overrides.build(self, remembering if has_branches and callable(input_fn) else input_fn)
            for args, kwargs in map(stock._convert_to_tensor, seen):
                self.function(*args, **kwargs)

    def save(
        self,
        output_saved_model_dir: str | os.PathLike[str],
        save_gpu_specific_engines: bool = True,
        options: Any = None,
    ) -> None:
        overrides.save(self, os.fspath(output_saved_model_dir), save_gpu_specific_engines, options)
        if os.path.isdir(output_saved_model_dir):
            plugins = [n.op for e in nodes.describe(self._converted_graph_def) for n in e.plugins]
            manifest.write(Path(output_saved_model_dir), None, ["serve"], plugins)

    def export(self, folder: Path, save_gpu_specific_engines: bool) -> tuple[Any, dict[str, Any]]:
        """What `save` would write: the function, and the engines, which go to files in `folder`."""
        saved = overrides.save_engines(self, folder, save_gpu_specific_engines)
        return self.function, saved

    def _execute_calibration(self, calibration_input_fn: Callable[[], Any]) -> None:
        overrides.calibrate(self, calibration_input_fn)

    def _run_conversion(self, meta_graph_def: Any) -> Any:
        grappler = Grappler(
            stock._get_tensorrt_rewriter_config(
                conversion_params=self._conversion_params._replace(allow_build_at_runtime=True),
                is_dynamic_op=True,
                use_implicit_batch=not self._use_dynamic_shape,
                profile_strategy=self._profile_strategy,
            )
        )
        self.segmented = segmenting.segment(
            meta_graph_def.graph_def,
            list(meta_graph_def.collection_def[FETCHES].node_list.value),
            grappler.keeping_assertions() if self._keep_assertions else grappler,
            self._options,
        )
        bodies.rename_callees_of_segments(self.segmented.graph)
        fast_calls.mark(self.segmented.graph, self._fast_calls)
        return self.segmented.graph
