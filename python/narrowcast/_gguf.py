"""The conversion of GGUF models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from . import _native
from ._convert import PathLike, Progress, _thread_count, _warn


class GgufTensor(NamedTuple):
    """What becomes of one tensor. Its shape ends with the length of a row, and its types are such as "Q4_K"."""

    name: str
    shape: tuple[int, ...]
    input_type: str
    output_type: str
    output_bytes: int
    has_importance: bool


@dataclass(frozen=True, kw_only=True)
class GgufSummary:
    """What `convert_gguf` wrote, or would write.

    Attributes:
        mix: The mix's full name, such as "Q4_K_M".
        input_bytes: The size of the input, with all its shards.
        output_bytes: The size of the output.
        bits_per_value: The mean size of a value in the output's tensors.
        tensors: Each tensor, in the output's order.
        warnings: What is probably not meant. Each is a `ConversionWarning` too.
    """

    mix: str
    input_bytes: int
    output_bytes: int
    bits_per_value: float
    tensors: list[GgufTensor]
    warnings: list[str]


def convert_gguf(
    input: PathLike,
    output: PathLike,
    type: str,
    *,
    imatrix: PathLike | None = None,
    pure: bool = False,
    tensor_types: Mapping[str, str] | None = None,
    output_tensor_type: str | None = None,
    token_embedding_type: str | None = None,
    leave_output_tensor: bool = False,
    dry_run: bool = False,
    backend: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
) -> GgufSummary:
    """Quantizes a GGUF model into the file that llama-quantize writes, as `narrowcast gguf` does.

    Other Python threads run meanwhile. A conversion that fails or is interrupted leaves the output as it was.

    Args:
        input: A GGUF model in F32, F16 or BF16; for a split model, any of its files.
        output: The file to write.
        type: The mix of types, such as "Q4_K_M".
        imatrix: A file from llama-imatrix, by which each column's error is weighed.
        pure: Whether all weights get the mix's usual type.
        tensor_types: A type, such as "q8_0", for the weights in whose names a regex is found. The first match wins.
        output_tensor_type: The type of output.weight, or of the embedding in a model without one.
        token_embedding_type: The type of the token embedding.
        leave_output_tensor: Whether output.weight is copied as it is.
        dry_run: Whether to only check the inputs, and make the summary.
        backend: What runs the kernels.
        threads: How many threads to start; one for each core by default.
        progress: Gets the bytes that are done and their total, on the caller's thread. An exception from it
            stops the conversion.

    Raises:
        OSError: A file could not be read or written.
        ValueError: The input, the output or a choice does not suit the job.
    """
    fields = _native.convert_gguf(
        input=input,
        output=None if dry_run else output,
        mix=type,
        imatrix=imatrix,
        pure=pure,
        tensor_types=list((tensor_types or {}).items()),
        output_tensor_type=output_tensor_type,
        token_embedding_type=token_embedding_type,
        leave_output_tensor=leave_output_tensor,
        backend=backend,
        threads=_thread_count(threads),
        progress=progress,
    )
    fields["tensors"] = [GgufTensor(name, tuple(shape), *rest) for name, shape, *rest in fields["tensors"]]
    summary = GgufSummary(**fields)
    _warn(summary.warnings)
    return summary


# Pickles and messages name the classes by this, so that private modules can move.
GgufSummary.__module__ = GgufTensor.__module__ = "narrowcast"
