"""Registers the XLA custom call `narrowcast`, and `Quantized` as a pytree.

The package's own calls do that when they first see a JAX array. Import this to run an exported program without
making such a call.
"""

from . import _jax_arrays  # noqa: F401
