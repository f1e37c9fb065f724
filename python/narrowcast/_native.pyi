import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias, TypeVar, final

from ._form import Form

__all__ = [
    "HAS_MLIR",
    "VERSION",
    "Kernel",
    "Recipe",
    "RecipeError",
    "compare",
    "convert_checkpoint",
    "convert_gguf",
    "default_recipes",
    "describe",
    "diff",
    "expect_room_for_calibration",
    "explain",
    "in_default_float_mode",
    "presets",
    "read_file",
    "run_command",
    "scale_positions",
    "write_calibration",
    "write_file",
    "xla_handler",
]

_T = TypeVar("_T")
_Wide: TypeAlias = tuple[str, Sequence[int], bytes]
_SmallCase: TypeAlias = tuple[list[int], list[float], list[int], str, list[float]]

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
    def rotations(self) -> list[tuple[int, str] | None]: ...
    def tile(self) -> list[int | None]: ...
    def outermost_tile(self) -> list[int | None]: ...
    def grain(self) -> list[int]: ...
    def for_shards(self) -> tuple[str, list[tuple[str, str]]] | None: ...
    def scaling(self) -> tuple[int, bool] | None: ...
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
        form: Form,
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
def describe(recipe: Recipe, wide: str, form: Form) -> list[dict[str, Any]]: ...
def expect_room_for_calibration(path: str | os.PathLike[str]) -> None: ...
def in_default_float_mode(function: Callable[..., _T], *arguments: object) -> _T: ...
def presets() -> list[tuple[str, str]]: ...
def run_command(arguments: Sequence[str], calibrator: Callable[..., int] | None = None) -> int: ...
def scale_positions(
    recipe: Recipe, wide: str, form: Form, part: str, matrix: Sequence[int], in_version_1: bool
) -> bytes: ...
def default_recipes() -> list[str]: ...
def compare(
    tensors: Iterable[tuple[str, _Wide]],
    recipes: Sequence[Recipe],
    inputs: dict[str, list[float]],
    backend: str,
    threads: int,
    seed: int,
) -> list[dict[str, Any]]: ...
def explain(
    x: _Wide, recipe: Recipe, inputs: dict[str, list[float]], seed: int
) -> list[tuple[str, str, str, list[float]]]: ...
def diff(
    recipes: Sequence[Recipe], x: _Wide | None, dtype: str, inputs: dict[str, float]
) -> tuple[list[str], list[tuple[str, list[int]]], _SmallCase | None]: ...
def read_file(
    path: str | os.PathLike[str],
) -> tuple[list[dict[str, Any]], list[tuple[tuple[str, str, list[int]], bytearray]]]: ...
def write_file(
    path: str | os.PathLike[str],
    quantized: Sequence[tuple[str, Recipe, str, Sequence[int], Form]],
    plain: Sequence[tuple[str, str, Sequence[int]]],
    metadata: dict[str, str],
    bytes_of: Callable[[str], bytes],
) -> None: ...
def write_calibration(
    path: str | os.PathLike[str], tensors: Sequence[tuple[str, bool, Sequence[int], bytes]]
) -> None: ...
def xla_handler() -> object: ...
