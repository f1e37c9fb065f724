"""Quantizes NumPy, PyTorch and JAX arrays with kernels that are compiled from short recipes."""

from ._calls import fake_quantize, quantize
from ._native import VERSION as _VERSION
from ._native import RecipeError
from ._quantized import Quantized
from ._recipe import Recipe, RecipeLike, RecipeWarning, presets

__all__ = [
    "Quantized",
    "Recipe",
    "RecipeError",
    "RecipeLike",
    "RecipeWarning",
    "fake_quantize",
    "presets",
    "quantize",
]
__version__: str = _VERSION
