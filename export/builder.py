"""A small way to write ONNX graphs by hand, so that they hold only the operators that are meant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from skysift.schemas.values import Array

OPSET = 18
IR_VERSION = 8
"""What older serving stacks accept."""

Operand = str | Array | float | list[int]
"""A tensor's name, or a constant: a Python float is float32, and an int or a list int64."""


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int | str]) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))

    def _operand(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype.kind in "if":
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return self.constant(array)

    def constant(self, value: Array | np.generic) -> str:
        """A constant that keeps its own type."""
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node; return the name of its output."""
        name = f"{operator.lower()}{len(self.nodes)}"
        inputs = [self._operand(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=element_type(dtype))

    def rows(self, value: str, start: int, stop: int, axis: int = 0) -> str:
        return self("Slice", value, [start], [stop], [axis])

    def serialise(self) -> bytes:
        graph = helper.make_graph(self.nodes, self.name, self.inputs, self.outputs, self.constants)
        model = helper.make_model(
            graph,
            producer_name="skysift",
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())
