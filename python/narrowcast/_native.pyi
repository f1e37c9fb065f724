import os
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, final

__all__ = [
    "HAS_MLIR",
    "VERSION",
    "Kernel",
    "Recipe",
    "RecipeError",
    "convert_checkpoint",
    "convert_gguf",
    "describe",
    "expect_room_for_calibration",
    "in_default_float_mode",
    "presets",
    "run_command",
    "scale_positions_in_version_1",
    "write_calibration",
    "xla_handler",
]

_T = TypeVar("_T")

VERSION: str
HAS_MLIR: bool

class RecipeError(ValueError): ...

@final
class Recipe:
    @staticmethod
    def parse(spec: str) -> Recipe | None: ...
    @staticmethod
    def load(spec: str) -> Recipe: ...
    @staticmethod
    def from_file(path: os.PathLike[str]) -> Recipe: ...
    def with_param(self, name: str, value: float | bool) -> Recipe: ...
    def name(self) -> str: ...
    def text(self) -> str: ...
    def has_x(self) -> bool: ...
    def rotates(self) -> bool: ...
    def is_stochastic(self) -> bool: ...
    def source(
        self,
        language: str,
        name: str,
        operations: list[str],
        types: tuple[str, str],
        packed: bool,
        chip: str | None,
    ) -> str: ...
    def warnings(self) -> list[str]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Kernel:
    def __new__(
        cls,
        recipe: Recipe,
        operation: str,
        input: str,
        output: str,
        packed: bool | str,
        scale_layout: str,
        rotated: bool,
        backend: str,
    ) -> Self: ...
    def description(self) -> str: ...
    def run(
        self,
        framework: object,  # A `Framework`, whose module imports this one.
        arrays: list[Any],
        threads: int | None,
        seed: int | None,
        origin: Sequence[int],
        device_seed: int | None = None,
    ) -> None: ...

def convert_checkpoint(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    recipe: str | Recipe,
    group_size: int | None,
    container: str | None,
    ignore: list[str],
    include: list[str],
    layers: list[tuple[str, str | Recipe]],
    calibration: str | os.PathLike[str] | None,
    activations: bool,
    kv_cache: bool,
    skip_load_checks: bool,
    dry_run: bool,
    backend: str,
    threads: int,
    seed: int,
    progress: Callable[[int, int], object] | None,
) -> dict[str, Any]: ...
def convert_gguf(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str] | None,
    mix: str,
    imatrix: str | os.PathLike[str] | None,
    pure: bool,
    tensor_types: list[tuple[str, str]],
    output_tensor_type: str | None,
    token_embedding_type: str | None,
    leave_output_tensor: bool,
    backend: str,
    threads: int,
    progress: Callable[[int, int], object] | None,
) -> dict[str, Any]: ...
def describe(recipe: Recipe, wide: str, packed: bool | str, scale_layout: str) -> list[dict[str, Any]]: ...
def expect_room_for_calibration(path: str | os.PathLike[str]) -> None: ...
def in_default_float_mode(function: Callable[..., _T], *arguments: object) -> _T: ...
def presets() -> list[tuple[str, str]]: ...
def run_command(arguments: Sequence[str], calibrator: Callable[..., int] | None = None) -> int: ...
def scale_positions_in_version_1(
    recipe: Recipe, wide: str, shape: Sequence[int], scale_layout: str
) -> list[int]: ...
def write_calibration(
    path: str | os.PathLike[str], tensors: Sequence[tuple[str, bool, Sequence[int], bytes]]
) -> None: ...
def xla_handler() -> object: ...
