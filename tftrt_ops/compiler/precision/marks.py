"""Marks ONNX nodes by name, for the builder to keep in float32. See docs/formats.md."""

import dataclasses
from collections.abc import Collection, Iterable

import onnx

from tftrt_ops.compiler.emitting.network import FLOAT32_MARK as MARK
from tftrt_ops.compiler.emitting.network import origin_of
from tftrt_ops.compiler.engines.recipe import Recipe


def origin(node: onnx.NodeProto) -> str:
    """The name of the TensorFlow node that it came from."""
    return origin_of(node.name)


def _mark(nodes: Iterable[onnx.NodeProto]) -> None:
    for node in nodes:
        node.name = node.name.removesuffix(MARK) + MARK
        for attribute in node.attribute:
            _mark(attribute.g.node)


def marked(recipe: Recipe, origins: Collection[str]) -> Recipe:
    """With marks on all that came from these nodes, in its specialized recipes too."""
    model = onnx.ModelProto.FromString(recipe.onnx)
    _mark(node for node in model.graph.node if origin(node) in origins)
    specialized = tuple(marked(each, origins) for each in recipe.specialized)
    return dataclasses.replace(recipe, onnx=model.SerializeToString(), specialized=specialized)
