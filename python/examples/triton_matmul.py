"""Triton matrix products that store their results as MXFP8 and as NVFP4.

Run it on a GPU, or anywhere with `TRITON_INTERPRET=1`.
"""

# mypy: allow-untyped-decorators

import narrowcast
import torch
import triton
import triton.language as tl

mxfp8 = narrowcast.Recipe("mxfp8").triton()
nvfp4 = narrowcast.Recipe("nvfp4").triton()

# Each program takes a square of this side, which must divide all sides of the matrices.
SIDE = tl.constexpr(64)


@triton.jit
def product(a: tl.tensor, b: tl.tensor, n: tl.tensor, k: tl.tensor) -> tl.tensor:
    """This program's square of the product of `a`, which is M by K, and `b`, which is K by N."""
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    inner = tl.arange(0, SIDE)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, k, SIDE):
        left = tl.load(a + rows * k + start + inner[None, :])
        right = tl.load(b + (start + inner[:, None]) * n + columns)
        total = tl.dot(left, right, total)
    return total


@triton.jit
def store(array: tl.tensor, block: tl.tensor, n: tl.tensor) -> None:
    """Stores this program's block of an array that has `block.shape[1]` entries for each SIDE columns."""
    width: tl.constexpr = block.shape[1]
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) * width + tl.arange(0, width)[None, :]
    tl.store(array + rows * (n // SIDE * width) + columns, block)


@triton.jit
def matmul_mxfp8(
    a: tl.tensor, b: tl.tensor, n: tl.tensor, k: tl.tensor, codes_out: tl.tensor, scales_out: tl.tensor
) -> None:
    codes, scales = mxfp8.quantize(product(a, b, n, k))
    store(codes_out, codes, n)
    store(scales_out, scales, n)


@triton.jit
def summarize_nvfp4(a: tl.tensor, b: tl.tensor, n: tl.tensor, k: tl.tensor, summary: tl.tensor) -> None:
    """NVFP4 has a scale for the whole tensor, so a first pass finds the tensor's summary."""
    tl.atomic_max(summary, nvfp4.tensor_summarize(product(a, b, n, k)))


@triton.jit
def matmul_nvfp4(
    a: tl.tensor,
    b: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    summary: tl.tensor,
    codes_out: tl.tensor,
    scales_out: tl.tensor,
    global_scale_out: tl.tensor,
) -> None:
    tensor = tl.load(summary)
    codes, scales = nvfp4.quantize(product(a, b, n, k), tensor)
    store(codes_out, codes, n)
    store(scales_out, scales, n)
    tl.store(global_scale_out, nvfp4.tensor_scales(tensor))


def multiply(a: torch.Tensor, b: torch.Tensor) -> list[narrowcast.Quantized[torch.Tensor]]:
    """The product in MXFP8, and in NVFP4."""
    (m, k), n = a.shape, b.shape[1]
    grid = (m // SIDE.value, n // SIDE.value)

    def empty(columns: int) -> torch.Tensor:
        return torch.empty((m, columns), dtype=torch.uint8, device=a.device)

    in_mxfp8 = narrowcast.Quantized("mxfp8", (m, n), torch.float32, codes=empty(n), scales=empty(n // 32))
    matmul_mxfp8[grid](a, b, n, k, in_mxfp8.codes, in_mxfp8.scales)

    summary = torch.full((), -(2**31), dtype=torch.int32, device=a.device)
    summarize_nvfp4[grid](a, b, n, k, summary)
    codes, scales, global_scale = empty(n // 2), empty(n // 16), torch.empty((), device=a.device)
    matmul_nvfp4[grid](a, b, n, k, summary, codes, scales, global_scale)
    in_nvfp4 = narrowcast.Quantized(
        "nvfp4", (m, n), torch.float32, codes=codes, scales=scales, global_scale=global_scale
    )
    return [in_mxfp8, in_nvfp4]


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator().manual_seed(0)
    # With so few bits, the products are exact on any device.
    a, b = (
        torch.randint(-60, 60, shape, generator=generator).to(device) / 8 for shape in [(64, 128), (128, 128)]
    )
    exact = (a.double() @ b.double()).float().cpu()
    for got in multiply(a.half(), b.half()):
        wanted = narrowcast.quantize(exact, got.recipe, backend="reference")
        for name in ("codes", "scales", "global_scale"):
            if (part := getattr(wanted, name)) is not None:
                assert (
                    part.flatten()
                    .view(torch.uint8)
                    .equal(getattr(got, name).cpu().flatten().view(torch.uint8))
                )
        print(f"{got.recipe.name}: the reference's bytes")


if __name__ == "__main__":
    main()
