"""The operator set and the tensor types of the ONNX Script functions."""

from typing import Any

import onnxscript

OPSET_VERSION = 20

# ONNX Script evaluates annotations and accepts literals for tensors, which mypy cannot follow.
op: Any = onnxscript.opset20
_types: Any = onnxscript
Bools: Any = _types.BOOL[...]
Bytes: Any = _types.UINT8[...]
Floats: Any = _types.FLOAT[...]
Integers: Any = _types.INT64[...]
script: Any = onnxscript.script(default_opset=op)

FLOAT, INT64, UINT8 = onnxscript.FLOAT.dtype, onnxscript.INT64.dtype, onnxscript.UINT8.dtype
