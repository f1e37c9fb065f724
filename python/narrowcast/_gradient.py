"""When `fake_quantize` has a straight-through gradient, in every framework."""

from . import _native


def expect_estimate(recipe: _native.Recipe, stays_rotated: bool, framework: str, remedy: str) -> None:
    """Refuses a result that is no estimate of the input. `remedy` says how to ask for no gradient."""
    if recipe.has_x():
        raise ValueError(
            f"the recipe `{recipe.name()}` has `x`, so a straight-through gradient would be wrong: "
            f"do that work in {framework} first, or {remedy}"
        )
    if stays_rotated:
        raise ValueError(
            "the values stay rotated, so a straight-through gradient would be wrong: "
            f"leave out `rotated=True`, or {remedy}"
        )
