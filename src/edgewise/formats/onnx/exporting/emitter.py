"""The nodes, constants and names of a new ONNX file. Rules see real numbers; the quantizers are added here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from edgewise.errors import UnsupportedError
from edgewise.formats.onnx.elements import CODES
from edgewise.formats.onnx.exporting.opaque import Opaque, rename_inputs
from edgewise.graph import DType, Graph, Quantization, Value
from edgewise.ops.common import real_elements

_OPSET, _WIDE_OPSET = 18, 21
"""Quantizers of 4 and 16 bits came with the second."""


class Emitter:
    def __init__(self, graph: Graph, host_opset: int | None = None) -> None:
        """With `host_opset`, the nodes are to join an existing file of that operator set, with a dynamic batch."""
        self.has_dynamic_batch = host_opset is not None
        self._graph, self._nodes, self._constants = graph, list[Any](), list[Any]()
        self._taken: set[str] = set()
        self._stored = {value: self._unique(value.name or "input") for value in graph.inputs}
        self._outputs = [self._unique(value.name or "output") for value in graph.outputs]
        self._real: dict[Value, str] = {}
        self._qparams: dict[tuple[Quantization, DType], list[str]] = {}
        self._sources = [node.op.model for node in graph.nodes if isinstance(node.op, Opaque)][:1]
        """The file that opaque operators came from."""
        self._imports = {
            "" if i.domain == "ai.onnx" else i.domain: i.version for m in self._sources for i in m.opset_import
        }
        is_wide = any(value.type.is_quantized and value.dtype.bits in (4, 16) for value in graph.mentioned())
        self.opset = host_opset or max(_WIDE_OPSET if is_wide else _OPSET, self._imports.get("", 0))
        self.scope = ""
        """What new tensors are named after."""

    def node(self, kind: str, *inputs: Value | str | None, **attributes: Any) -> str:
        return self.nodes(kind, 1, *inputs, **attributes)[0]

    def nodes(self, kind: str, results: int, *inputs: Value | str | None, **attributes: Any) -> list[str]:
        """A value among the inputs stands for its real numbers."""
        names = [self.real(x) if isinstance(x, Value) else x or "" for x in inputs]
        outputs = [self._unique(f"{self.scope}/{kind}") for _ in range(results)]
        self._nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def opaque(self, op: Opaque, inputs: Sequence[Value | None]) -> list[str]:
        written = op.proto([self.real(x) if x else "" for x in inputs], self.opset)
        outputs = [self._unique(f"{self.scope}/{op.name}") for _ in op.node.outputs]
        written.output[:], written.name = outputs, outputs[0]
        self._nodes.append(written)
        return outputs

    def constant(self, elements: npt.ArrayLike, dtype: npt.DTypeLike = np.int64, name: str = "") -> str:
        name = self._unique(name or f"{self.scope}/constant")
        self._constants.append(numpy_helper.from_array(np.asarray(elements, dtype), name))
        return name

    def reshape(self, x: Value | str, shape: Sequence[int]) -> str:
        shape = [-1, *shape[1:]] if self.has_dynamic_batch and shape else shape
        return self.node("Reshape", x, self.constant(shape), **({"allowzero": 1} if 0 in shape else {}))

    def stored(self, value: Value) -> str:
        """Its elements, whatever their scale."""
        if value not in self._stored:
            if value.is_state:
                raise UnsupportedError("it keeps state between runs, which ONNX does not support")
            self._stored[value] = self.constant(value.array, _element(value.dtype), value.name)
        return self._stored[value]

    def real(self, value: Value) -> str:
        if (qparams := value.type.quantization) is None or not value.type.is_quantized:
            return self.stored(value)
        if value not in self._real:
            if value.dtype is DType.INT64:  # a bias of int16 layers, for which ONNX has no dequantizer
                self._real[value] = self.constant(real_elements(value), np.float32, value.name)
            else:
                self._real[value] = self._converted("DequantizeLinear", self.stored(value), qparams, value.dtype)
        return self._real[value]

    def reinterpreted(self, value: Value, like: Value) -> Value:
        """The same integers at the other's scale, which is how a kernel that does not rescale takes them."""
        if (
            not (value.type.is_quantized and like.type.is_quantized)
            or value.type.quantization == like.type.quantization
        ):
            return value
        other = Value(replace(value.type, quantization=like.type.quantization), value.name)
        self._stored[other] = self.stored(value)
        return other

    def define(self, value: Value, real: str) -> None:
        if value.type.quantization and value.type.is_quantized:
            real = self._converted("QuantizeLinear", real, value.type.quantization, value.dtype)
        self._stored[value] = real

    def define_stored(self, value: Value, stored: str) -> None:
        self._stored[value] = stored

    def only_node(self, known: Sequence[Value]) -> tuple[Any, list[Value]]:
        """The one node that was emitted, and its operands: those of the `known` values that it reads, or constants."""
        if len(self._nodes) != 1:
            raise UnsupportedError("ONNX has no single operator for it")
        values = {each.name: Value.constant(numpy_helper.to_array(each)) for each in self._constants}
        values |= {self._stored[value]: value for value in known if value in self._stored}
        return self._nodes[0], [values[name] for name in self._nodes[0].input]

    def finish(self, properties: Mapping[str, str]) -> bytes:
        made, renamed = {name for node in self._nodes for name in node.output}, dict[str, str]()
        for value, name in zip(self._graph.outputs, self._outputs, strict=True):
            if (own := self.stored(value)) in made and own not in renamed:
                renamed[own] = name
            else:
                self._nodes.append(helper.make_node("Identity", [own], [name]))
        for node in self._nodes:
            rename_inputs(node, renamed)
            node.output[:] = [renamed.get(name, name) for name in node.output]
        inputs = [_declared(self._stored[value], value) for value in self._graph.inputs]
        outputs = list(map(_declared, self._outputs, self._graph.outputs))
        graph = helper.make_graph(self._nodes, self._graph.name or "main", inputs, outputs, self._constants)
        imports = [helper.make_opsetid(*each) for each in (self._imports | {"": self.opset}).items()]
        version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
        model: onnx.ModelProto = helper.make_model(graph, opset_imports=imports, ir_version=version)
        model.functions.extend(function for source in self._sources for function in source.functions)
        model.producer_name = "edgewise"
        helper.set_model_props(model, dict(properties))
        return bytes(model.SerializeToString())

    def _converted(self, kind: str, x: str, qparams: Quantization, dtype: DType) -> str:
        if kind == "QuantizeLinear" and dtype.bits not in (8, 16):
            raise UnsupportedError(f"ONNX cannot quantize to {dtype}")
        if (qparams, dtype) not in self._qparams:
            shape = (-1,) if qparams.per_channel else ()
            self._qparams[qparams, dtype] = [
                self.constant(np.reshape(qparams.scales, shape), np.float32, f"{x}/scale"),
                self.constant(np.reshape(qparams.zero_points, shape), _element(dtype), f"{x}/zero_point"),
            ]
        return self.node(
            kind, x, *self._qparams[qparams, dtype], **({"axis": qparams.axis} if qparams.per_channel else {})
        )

    def _unique(self, name: str) -> str:
        if name in self._taken:
            name = next(each for i in count(len(self._taken)) if (each := f"{name}_{i}") not in self._taken)
        self._taken.add(name)
        return name


def _element(dtype: DType) -> npt.DTypeLike:
    return helper.tensor_dtype_to_np_dtype(CODES[dtype]) if dtype is DType.INT4 else dtype.numpy


def _declared(name: str, value: Value) -> Any:
    return helper.make_tensor_value_info(name, CODES[value.dtype], None if value.type.is_open else value.shape)
