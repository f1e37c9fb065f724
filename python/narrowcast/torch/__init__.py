"""`convert` and `calibrate`. It also registers `torch.ops.narrowcast.quantize`, `dequantize` and `fake_quantize`.

The package's own calls import this when PyTorch has to see them. Import it yourself to call an operator, or to
load an exported program that does.
"""

from ._calibrate import calibrate
from ._convert import convert
from ._linear import QuantizedLinear
from ._routes import dequantize as _dequantize
from ._routes import fake_quantize as _fake_quantize
from ._routes import quantize as _quantize

__all__ = ["QuantizedLinear", "_dequantize", "_fake_quantize", "_quantize", "calibrate", "convert"]
