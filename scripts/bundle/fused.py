"""The bundle's fused kernels: layouts, column outputs, work before the cast, rotations, given scales, searches and groups."""

from typing import NamedTuple

MXFP8 = "tile: [1, 32], format: e4m3, scale: e8m0 = pow2_ceil(amax / format.max)"
SWIGLU = f"recipe swiglu {{ input up per element, x: silu(input) * up, {MXFP8} }}"
SMOOTHED = (
    "recipe smoothed { input smoothing: f32 per column, x: gelu(input) * smoothing, tile: [1, 128], format: int8, "
    "scale: f32 = max(amax, 1e-12) / format.max }"
)
NORMED = (
    "recipe normed { input skip per element, input weight per column, output sum per element = input + skip, "
    "x: rms_norm(sum, 1e-6) * weight, tile: [1, *], format: e4m3, scale: f32 = max(amax, 1e-12) / format.max }"
)
ROTATED = (
    "recipe rotated { rotation: hadamard(32), tile: [1, 32], format: e2m1, "
    "scale: e8m0 = pow2_ceil(amax / format.max) }"
)
DELAYED = (
    "recipe delayed { input multiplier per tensor, format: e4m3, global_scale: f32 = 1 / multiplier, "
    "element: x * multiplier, output observed per tensor = tensor.amax }"
)
MXFP8_SQUARES = (
    "recipe mxfp8_32x32 { tile: [32, 32], format: e4m3, scale: e8m0 = pow2_floor(amax) / pow2(format.emax) }"
)
NVFP4_GIVEN = (
    "recipe nvfp4_given { input outer: f32 per tensor, tile: [1, 16], format: e2m1, global_scale: f32 = outer, "
    "scale: e4m3 = max(amax / (6 * global_scale), pow2(-9)) }"
)
BLOCKED, GROUPED = "--scale-layout=128x4", "--grouped"
COLUMNS, TRANSPOSED = "--outputs=rows+columns", "--outputs=rows+transposed"
ONLY_TRANSPOSED = "--outputs=transposed"


class Fused(NamedTuple):
    recipe: str  # A preset's name, or recipe text.
    flags: tuple[str, ...] = ()
    second: str | None = None  # Another operation to check, beside quantizing bf16.
    is_timed: bool = True
    has_peer: bool = False  # Whether peers.py has the case, under the same name.


FUSED = {
    "mxfp8-128x4": Fused("ocp/mxfp8-e4m3", (BLOCKED,), "dequantize", has_peer=True),
    "mxfp8-transposed": Fused("ocp/mxfp8-e4m3", (ONLY_TRANSPOSED, BLOCKED), has_peer=True),
    "mxfp8-128x4-both": Fused("ocp/mxfp8-e4m3", (TRANSPOSED, BLOCKED), has_peer=True),
    "mxfp8-32x32": Fused(MXFP8_SQUARES, (BLOCKED,), has_peer=True),
    "fp8-transposed": Fused("torchao/float8-rowwise", (ONLY_TRANSPOSED,), has_peer=True),
    "fp8-row-both": Fused("torchao/float8-rowwise", (TRANSPOSED,), has_peer=True),
    "nvfp4-given": Fused(NVFP4_GIVEN, (BLOCKED,), has_peer=True),
    "fp8-deepgemm": Fused("torchao/float8-1x128", ("--scale-layout=deepgemm",), "dequantize", is_timed=False),
    "mxfp4-amd": Fused("ocp/mxfp4", ("--scale-layout=amd",), "dequantize", is_timed=False),
    "mxfp8-both": Fused("ocp/mxfp8-e4m3", (COLUMNS,)),
    "fp8-both": Fused("torchao/float8-128x128", (TRANSPOSED,), is_timed=False),
    "swiglu": Fused(SWIGLU, second="fake-quantize"),
    "smoothed-gelu": Fused(SMOOTHED, is_timed=False),
    "rms-norm": Fused(NORMED, second="fake-quantize"),
    "hadamard": Fused(ROTATED),
    "nvfp4-training": Fused("transformer-engine/nvfp4-gradients", (TRANSPOSED, BLOCKED)),
    "delayed": Fused(DELAYED),
    "four-over-six": Fused("search/nvfp4-four-over-six", (BLOCKED,)),
    "experts": Fused("modelopt/nvfp4", (BLOCKED, GROUPED), "dequantize"),
    "experts-both": Fused(SWIGLU, (TRANSPOSED, BLOCKED, GROUPED)),
}
