"""The work on which narrowcast meets its peers, and the speeds that it aims for."""

from typing import NamedTuple

COLUMNS = 4096


class Case(NamedTuple):
    recipe: str
    format: str
    scale: str | None
    """The scales' format."""
    tile: tuple[int | None, int | None]
    """None for a whole axis."""
    goals: tuple[float, float]
    """Times the fastest peer, for Cranelift and for LLVM."""
    input: str = "bf16"
    op: str = "quantize"

    def tiled(self, rows: int) -> tuple[int, int, int, int]:
        """The shape in which a tile is the second and the last axis."""
        height, width = self.tile[0] or rows, self.tile[1] or COLUMNS
        return rows // height, height, COLUMNS // width, width


AHEAD, LEVEL = (1.5, 3), (1, 1.3)
MXFP8 = Case("torchao/mxfp8-e4m3-rceil", "e4m3", "e8m0", (1, 32), AHEAD)
MXFP4 = Case("torchao/mxfp4-floor", "e2m1", "e8m0", (1, 32), AHEAD)
CASES = {
    "mxfp8": MXFP8,
    "mxfp4": MXFP4,
    "nvfp4": Case("torchao/nvfp4", "e2m1", "e4m3", (1, 16), AHEAD),
    "fp8-row": Case("torchao/float8-per-row", "e4m3", "f32", (1, None), AHEAD),
    "fp8-block": Case("torchao/float8-128x128", "e4m3", "f32", (128, 128), AHEAD),
    "fp8-tensor": Case("torchao/float8-tensorwise", "e4m3", "f32", (None, None), AHEAD),
    "int8-row": Case("torchao/int8-per-row", "int8", "f32", (1, None), LEVEL),
    "q8-0": Case("gguf/q8-0", "int8", "f32", (1, 32), LEVEL, input="f32"),
    "e4m3-cast": Case("recipe cast { format: e4m3 }", "e4m3", None, (1, None), LEVEL, input="f32"),
    "mxfp4-dequantize": MXFP4._replace(op="dequantize", goals=LEVEL),
    "mxfp8-fake": MXFP8._replace(op="fake-quantize"),
}
