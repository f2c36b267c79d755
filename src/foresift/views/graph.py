"""A small builder of ONNX graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

_RUNTIME_OPERATORS = ("DynamicQuantizeMatMul", "Gelu", "MultiHeadAttention")

Value = str | np.ndarray | np.generic | Sequence[int]
"""The name of a tensor in the graph, or a constant. A list is a constant of int64."""


class Graph:
    """Collects operators. Each call adds one and returns the name of its output."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        """Add an operator with `count` outputs."""
        outputs = [f"{operator}_{len(self._nodes)}_{index}" for index in range(count)]
        domain = "com.microsoft" if operator in _RUNTIME_OPERATORS else None
        names = [self._name(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, order="C") if hasattr(value, "dtype") else np.array(value, dtype=np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def serialize(self, input_name: str, input_shape: Sequence[int], output: str) -> bytes:
        """Finish a graph with one uint8 input and one float32 output."""
        inputs = [helper.make_tensor_value_info(input_name, TensorProto.UINT8, input_shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "foresift", inputs, outputs, self._constants)
        operator_sets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=operator_sets, ir_version=9).SerializeToString()
