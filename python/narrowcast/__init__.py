"""Quantizes NumPy, PyTorch and JAX arrays with kernels that are compiled from short recipes."""

from ._calls import fake_quantize, quantize
from ._convert import CheckpointSummary, ConversionWarning, QuantizedLayers, convert_checkpoint
from ._files import load_file, save_file
from ._gguf import GgufSummary, GgufTensor, convert_gguf
from ._native import VERSION as _VERSION
from ._native import RecipeError
from ._quantized import Quantized
from ._recipe import Recipe, RecipeLike, RecipeWarning, presets
from ._reports import Comparison, Difference, Example, compare, diff, explain

__all__ = [
    "CheckpointSummary",
    "Comparison",
    "ConversionWarning",
    "Difference",
    "Example",
    "GgufSummary",
    "GgufTensor",
    "Quantized",
    "QuantizedLayers",
    "Recipe",
    "RecipeError",
    "RecipeLike",
    "RecipeWarning",
    "compare",
    "convert_checkpoint",
    "convert_gguf",
    "diff",
    "explain",
    "fake_quantize",
    "load_file",
    "presets",
    "quantize",
    "save_file",
]
__version__: str = _VERSION
