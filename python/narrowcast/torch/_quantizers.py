"""What a layer needs to know about a recipe, and how `scaled_mm` takes its scales, if it does."""

from typing import NamedTuple

from .._arrays import rules_of
from .._form import Form
from .._recipe import Recipe


class Scaling(NamedTuple):
    """One of the ways in which `scaled_mm` takes scales."""

    name: str
    """In `torch.nn.functional.ScalingType`."""
    tiles: tuple[tuple[int | None, int | None], ...]
    formats: tuple[str, ...]
    scale_format: str | None
    """None stands for any."""
    scale_layout: str
    capabilities: tuple[int, int]
    """The first and the last of NVIDIA's that have it."""
    multiple: int
    """What the sides of a product must be multiples of."""
    partners: tuple[str, ...]
    """What the second operand may have, if the first has this."""


_FP8 = ("e4m3", "e5m2")
BLOCKWISE = ("BlockWise1x128", "BlockWise128x128")
_SCALINGS = (
    Scaling("TensorWise", ((None, None),), _FP8, None, "row-major", (89, 129), 16, ("TensorWise",)),
    Scaling("RowWise", ((1, None),), ("e4m3",), "f32", "row-major", (89, 129), 16, ("RowWise",)),
    Scaling("BlockWise1x128", ((1, 128),), _FP8, "f32", "deepgemm", (90, 90), 128, BLOCKWISE),
    Scaling("BlockWise128x128", ((128, 128),), _FP8, "f32", "row-major", (90, 90), 128, ()),
    Scaling("BlockWise1x32", ((1, 32), (32, 32)), _FP8, "e8m0", "128x4", (100, 129), 32, ("BlockWise1x32",)),
    Scaling(
        "BlockWise1x16", ((1, 16), (16, 16)), ("e2m1",), "e4m3", "128x4", (100, 129), 32, ("BlockWise1x16",)
    ),
)


class Quantizer(NamedTuple):
    """All that a layer needs to know about the recipe for one of its tensors."""

    recipe: str
    name: str
    format: str
    has_transposed: bool
    """Whether one kernel gives both directions."""
    rotations: tuple[str | None, str | None]
    """Along the rows, and along the columns."""
    scaling: Scaling | None
    divides: bool
    """Whether a value is its code over its scale."""


def quantizer_for(recipe: Recipe) -> Quantizer:
    native = recipe._native
    rules = {rule.name: rule for rule in rules_of(native, "bf16", Form())}
    if native.has_x() or any(rule.role == "input" for rule in rules.values()):
        raise ValueError(
            f"the recipe `{recipe.name}` has `x` or an `input`, which a layer cannot give a meaning"
        )
    try:
        has_transposed = bool(rules_of(native, "bf16", Form().only("rows+transposed")))
    except ValueError:
        has_transposed = False
    of_rows, of_columns = (own and own[1] for own in native.rotations())
    power, has_factor = native.scaling() or (None, False)

    def suits(scaling: Scaling) -> bool:
        if (
            power is None
            or rules["codes"].format not in scaling.formats
            or tuple(native.tile()) not in scaling.tiles
        ):
            return False
        if scaling.scale_format is None:
            return True
        # A scale of the input's type is never f32 here, since the rules are those for bf16.
        is_plain = power == 1 or (power == -1 and scaling.scale_format == "f32")
        has_room = not has_factor or scaling.name == "BlockWise1x16"
        return is_plain and has_room and rules["scales"].format == scaling.scale_format

    scaling = next(filter(suits, _SCALINGS), None)
    rotations = of_rows, of_columns if has_transposed else of_rows
    return Quantizer(
        recipe._text, recipe.name, rules["codes"].format, has_transposed, rotations, scaling, power == -1
    )
