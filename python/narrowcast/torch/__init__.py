"""Registers `torch.ops.narrowcast.quantize`, `dequantize` and `fake_quantize`, and has `calibrate`.

The package's own calls import this when PyTorch has to see them. Import it yourself to call an operator, or to
load an exported program that does.
"""

from ._calibrate import calibrate
from ._calls import dequantize as _dequantize
from ._calls import fake_quantize as _fake_quantize
from ._calls import quantize as _quantize

__all__ = ["_dequantize", "_fake_quantize", "_quantize", "calibrate"]
