"""Quantizes NumPy, PyTorch and JAX arrays with kernels that are compiled from short recipes."""

from ._calls import fake_quantize, quantize
from ._convert import CheckpointSummary, ConversionWarning, QuantizedLayers, convert_checkpoint
from ._gguf import GgufSummary, GgufTensor, convert_gguf
from ._native import VERSION as _VERSION
from ._native import RecipeError
from ._quantized import Quantized
from ._recipe import Recipe, RecipeLike, RecipeWarning, presets

__all__ = [
    "CheckpointSummary",
    "ConversionWarning",
    "GgufSummary",
    "GgufTensor",
    "Quantized",
    "QuantizedLayers",
    "Recipe",
    "RecipeError",
    "RecipeLike",
    "RecipeWarning",
    "convert_checkpoint",
    "convert_gguf",
    "fake_quantize",
    "presets",
    "quantize",
]
__version__: str = _VERSION
