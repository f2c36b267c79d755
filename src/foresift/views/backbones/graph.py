"""A small builder of ONNX graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_RUNTIME_OPERATORS = ("DynamicQuantizeMatMul", "FastGelu", "Gelu", "MultiHeadAttention")
"""Operators of ONNX Runtime's own, which are not in the standard's domain."""

FLOAT, INT64 = 1, 7
"""ONNX's numbers for types, as `Cast` takes them."""

Value = str | np.ndarray | np.generic | Sequence[int]
"""The name of a tensor in the graph, or a constant. A list is a constant of int64."""


class Graph:
    """Collects operators. Each call adds one and returns the name of its output."""

    def __init__(self) -> None:
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self._constants: dict[str, np.ndarray] = {}

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        """Add an operator with `count` outputs."""
        outputs = [f"{operator}_{len(self._nodes)}_{index}" for index in range(count)]
        self._nodes.append((operator, [self._name(value) for value in inputs], outputs, attributes))
        return outputs

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(value, None if hasattr(value, "dtype") else np.int64, order="C")
        return name

    def serialize(self, name: str, shape: Sequence[int], output: str, dtype: type = np.uint8) -> bytes:
        """Finish a graph whose one input has this name, shape and type, and whose one output is float32."""
        from onnx import helper, numpy_helper  # Slow to import, and needed only until the graph is cached.

        nodes = []
        for operator, inputs, outputs, attributes in self._nodes:
            domain = "com.microsoft" if operator in _RUNTIME_OPERATORS else None
            nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        given = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        model = helper.make_model(
            helper.make_graph(
                nodes, "foresift", [given], [helper.make_tensor_value_info(output, FLOAT, None)]
            ),
            opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)],
            ir_version=9,
        )
        for constant, array in self._constants.items():  # Last, because each `make_` copies what it is given.
            model.graph.initializer.append(numpy_helper.from_array(array, constant))
        return model.SerializeToString()
