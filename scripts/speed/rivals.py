"""How each peer does a case: the same kind of work, though not always the same bytes."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import COLUMNS, Case

Call = Callable[[], object]


def torchao(case: Case, values: Any, *, compiles: bool) -> Call:
    import torch
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
    from torchao.quantization import Float8Tensor, Int8Tensor, PerBlock

    is_fp4 = case.format == "e2m1"
    element = torch.float4_e2m1fn_x2 if is_fp4 else torch.float8_e4m3fn
    mode = mx_tensor.ScaleCalculationMode["FLOOR" if is_fp4 else "RCEIL"]
    blocks = PerBlock(case.tiled(len(values))[1::2])

    def by_subclass(x: Any) -> Any:
        result = (Int8Tensor if case.format == "int8" else Float8Tensor).from_hp(x, granularity=blocks)
        return result.qdata, result.scale

    def quantize(x: Any) -> Any:
        match case.scale:
            case "e8m0":
                return mx_tensor.to_mx(x, element, 32, mode)
            case "e4m3":
                return nvfp4_tensor.nvfp4_quantize(
                    x, 16, nvfp4_tensor.per_tensor_amax_to_scale(x.abs().amax())
                )
            case "f32":
                return by_subclass(x)
        return x.to(element)

    def dequantize(parts: Any) -> Any:
        return mx_tensor.to_dtype(parts[1], parts[0], element, 32, torch.bfloat16)

    torch.set_num_threads(1)
    torch.compiler.reset()
    # Dynamo fails inside these constructors, but Inductor takes their trace.
    torch.compiler.allow_in_graph(by_subclass)  # type: ignore[no-untyped-call]
    x = torch.frombuffer(
        values.view(np.uint8), dtype=torch.float32 if case.input == "f32" else torch.bfloat16
    )
    x = x.view(values.shape)
    work: Any = {"quantize": quantize, "dequantize": dequantize}.get(
        case.op, lambda x: dequantize(quantize(x))
    )
    given = quantize(x) if case.op == "dequantize" else x
    return partial(torch.compile(work, fullgraph=True, dynamic=False) if compiles else work, given)


def jax_tuned(case: Case, values: Any) -> Call:
    import tuned_jax

    return tuned_jax.prepare(case, values)


def numkong(case: Case, values: Any) -> Call | None:
    import numkong as library

    if (case.format, case.scale) != ("e4m3", None):
        return None
    return partial(library.astype, values, "e4m3", out=library.empty(values.shape, dtype="e4m3"))


def ggml(case: Case, values: Any, *, path: Path) -> Call | None:
    """Only its Q8_0 has vector code."""
    if case.recipe != "gguf/q8-0":
        return None
    library, codes = ctypes.CDLL(str(path)), np.ones((len(values), COLUMNS // 32 * 34), np.uint8)
    library.ggml_cpu_init()
    return partial(library.quantize_row_q8_0, values.ctypes, codes.ctypes, ctypes.c_int64(values.size))


def all_peers(ggml_path: Path | None) -> dict[str, Callable[[Case, Any], Call | None]]:
    return {
        "torchao": partial(torchao, compiles=False),
        "torchao, compiled": partial(torchao, compiles=True),
        "JAX, tuned": jax_tuned,
        "NumKong": numkong,
        **({"ggml": partial(ggml, path=ggml_path.resolve())} if ggml_path else {}),
    }
