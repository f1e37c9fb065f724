"""The calls on a `DTensor`. Each rank works on its own shard, and gets the bytes of the whole tensor there.

A dimension is gathered first if its shards would not give those. Dynamo traces this.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .._arrays import ArrayRule
from .._form import Form
from .._parts import PartsT, QuantizedParts, assemble
from .._torch_arrays import as_bits, draw_seed
from . import _calls, _constants, _shards


class Split:
    """How a mesh cuts a tensor whose `axis` has been moved to the end."""

    def __init__(
        self,
        mesh: DeviceMesh,
        wanted: list[int | None],
        shape: Sequence[int],
        multiples: Sequence[int],
        form: Form,
    ) -> None:
        """`wanted` has the tensor's dimension that each of the mesh's is to cut, if it can."""
        self.mesh, self.last = mesh, len(shape) - 1
        self.is_stack = form.grouping == "stack" and len(shape) > 2
        self.dimensions: list[int | None] = []
        self.shape, self.origin = list(shape), [0, 0]
        rows_each = 1
        for size in shape[1:-1]:
            rows_each *= size
        for number, dimension in enumerate(wanted):
            along, ranks = int(dimension == self.last), mesh.size(number)
            if (
                dimension not in (0, self.last)
                or self.shape[dimension] % ranks != 0
                or form.grouping == "ends"
            ):
                self.dimensions.append(None)
                continue
            size = self.shape[dimension] // ranks
            lines = size if along else size * rows_each
            # The matrices of a stack share nothing.
            multiple = int(not along) if self.is_stack else multiples[along]
            if multiple == 0 or lines == 0 or lines % multiple != 0:
                self.dimensions.append(None)
                continue
            self.dimensions.append(dimension)
            self.shape[dimension] = size
            self.origin[along] += mesh.get_local_rank(number) * lines

    def shares_matrix(self) -> bool:
        return not self.is_stack and any(own is not None for own in self.dimensions)

    def placements(self, rule: ArrayRule | None = None) -> list[Placement]:
        """Those of one of the recipe's arrays, or of the tensor itself."""
        cut = [self._dimension_of(rule, own) for own in self.dimensions]
        return [Replicate() if own is None else Shard(own) for own in cut]

    def _dimension_of(self, rule: ArrayRule | None, dimension: int | None) -> int | None:
        if dimension is None or rule is None or rule.follows_rows or self.is_stack:
            return dimension
        own = int((dimension == self.last) != rule.is_transposed)
        return None if rule.tile[own] is None else own

    def local(self, tensor: Any, rule: ArrayRule | None = None) -> Tensor:
        placements = self.placements(rule)
        if not isinstance(tensor, DTensor):
            raise TypeError(f"the parts must all be DTensors or none, but one is a {type(tensor).__name__}")
        if rule is None or list(tensor.placements) == placements:
            return tensor.redistribute(self.mesh, placements).to_local()
        # Collectives lack the narrow floats.
        as_bytes = as_bits(tensor.to_local())
        moved = DTensor.from_local(
            as_bytes, self.mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride()
        )
        return moved.redistribute(self.mesh, placements).to_local().view(tensor.dtype)

    def whole(self, local: Tensor, rule: ArrayRule | None = None) -> DTensor:
        return DTensor.from_local(local, self.mesh, self.placements(rule))

    def gathered(self, local: Tensor, from_all: bool = False) -> Tensor:
        """A row for each shard, or for each rank."""
        placements = [Replicate() if own is None and not from_all else Shard(0) for own in self.dimensions]
        return DTensor.from_local(local[None], self.mesh, placements).full_tensor()


class Shards:
    """One call's share of a `DTensor`, with the options that give it the whole tensor's bytes."""

    def __init__(
        self,
        x: DTensor,
        recipe: str,
        inputs: Mapping[str, object],
        seed: int | Tensor | None,
        origin: Sequence[int],
        form: Form,
    ) -> None:
        self.moved = form.moved(x)
        self.form = form.along_last()
        self.rules, self.recipe = _shards.rules(recipe, x.dtype, self.form), recipe
        given = _constants.rules("input", recipe, x.dtype, self.form)
        wanted = _dimensions(self.moved)
        # An input may differ from one matrix of a stack to the next.
        if given and form.grouping == "stack":
            wanted = [None for _ in wanted]
        self.split = split = Split(x.device_mesh, wanted, self.moved.shape, self.rules.multiples, self.form)
        self.x = split.local(self.moved)
        self.inputs = {name: _plain(value) for name, value in inputs.items()}
        for rule in given:
            if rule.per == "element" and isinstance(self.inputs.get(rule.name), Tensor):
                self.inputs[rule.name] = form.moved(self.inputs[rule.name])
        self.origin = [origin[0] + split.origin[0], origin[1] + split.origin[1]]
        self.seed = _plain(seed)
        if seed is None and _constants.is_stochastic(recipe):
            self.seed = split.gathered(draw_seed(self.x).to(self.x.device), from_all=True)[0]

    def calls(self, backend: str, threads: int | None) -> list[tuple[str, Form, dict[str, object]]]:
        """The recipe, form and inputs of each kernel. Outputs that are rotated apart have other extremes."""
        if not (self.rules.probes and self.split.shares_matrix()):
            return [(self.recipe, self.form, self.inputs)]

        def extremes_of(x: Tensor, probe: str, direction: str) -> dict[str, Tensor]:
            form = Form().only(direction)
            return _calls.quantize(
                QuantizedParts, x, probe, backend, threads, {}, None, (0, 0), form, None
            ).outputs

        calls = []
        for outputs, probe, direction in self.rules.probes:
            inputs, seen = dict(self.inputs), extremes_of(self.x.detach(), probe, direction)
            for name, input in self.rules.extremes:
                # A collective's own maximum has no rule for NaN, or for the sign of a zero.
                of_shards = self.split.gathered(seen[f"seen_{name}"])
                inputs[input] = extremes_of(of_shards, _shards.probe([name], None), "rows")[f"seen_{name}"]
            calls.append((self.rules.recipe, self.form.only(outputs), inputs))
        return calls


def quantize(
    result_type: type[PartsT],
    x: DTensor,
    recipe: str,
    backend: str,
    threads: int | None,
    inputs: Mapping[str, object],
    seed: int | Tensor | None,
    origin: Sequence[int],
    form: Form,
    group_ends: object,
) -> PartsT:
    shards = Shards(x.detach(), recipe, inputs, seed, origin, form)  # type: ignore[arg-type]
    stored: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}
    ends = None
    for text, own_form, given in shards.calls(backend, threads):
        options = backend, threads, given, shards.seed, shards.origin, own_form, _plain(group_ends)
        own: QuantizedParts[Tensor] = _calls.quantize(QuantizedParts, shards.x, text, *options)
        # The tensor's outputs are those of the first.
        stored, outputs, ends = {**stored, **own._stored()}, {**own.outputs, **outputs}, own.group_ends

    def wholes(role: str, arrays: dict[str, Tensor]) -> dict[str, Tensor]:
        rules = _constants.rules(role, recipe, x.dtype, shards.form)
        return {rule.name: shards.split.whole(arrays[rule.name], rule) for rule in rules}

    return assemble(
        result_type, recipe, x.shape, x.dtype, form, wholes("part", stored), wholes("output", outputs), ends
    )


def fake_quantize(
    x: DTensor,
    recipe: str,
    backend: str,
    threads: int | None,
    inputs: Mapping[str, object],
    seed: int | Tensor | None,
    origin: Sequence[int],
    rotated: bool,
    form: Form,
    group_ends: object,
) -> Tensor:
    shards = Shards(x, recipe, inputs, seed, origin, form)
    text, own_form, given = shards.calls(backend, threads)[0]
    values = _calls.fake_quantize(
        shards.x,
        text,
        backend,
        threads,
        given,
        shards.seed,
        shards.origin,
        rotated,
        own_form,
        _plain(group_ends),
    )
    placements = [Replicate() if own.is_partial() else own for own in shards.moved.placements]
    restored: Tensor = form.restored(
        shards.split.whole(values).redistribute(x.device_mesh, placements), x.shape
    )
    return restored


def dequantize(
    quantized: QuantizedParts[Any],
    dtype: torch.dtype | None,
    backend: str,
    threads: int | None,
    rotated: bool,
    columns: bool,
) -> Tensor:
    recipe, stored_form, parts = _calls.one_output(quantized, columns)
    shape = stored_form.moved_shape(quantized.shape)
    form = stored_form.along_last()
    rules = _constants.rules("part", recipe, quantized.dtype, form)
    codes = parts[rules[0].name]
    wanted = _dimensions(codes)
    if rules[0].is_transposed and not (form.grouping == "stack" and len(shape) > 2):
        wanted = [None if own is None else (len(shape) - 1) * (1 - own) for own in wanted]
    multiples = _shards.rules(recipe, quantized.dtype, form).multiples
    split = Split(quantized._any_codes().device_mesh, wanted, shape, multiples, form)
    stored = {rule.name: split.local(parts[rule.name], rule) for rule in rules}
    own: QuantizedParts[Tensor] = assemble(
        QuantizedParts, recipe, split.shape, quantized.dtype, form, stored, None, _plain(quantized.group_ends)
    )
    values = split.whole(_calls.dequantize(own, dtype, backend, threads, rotated, False))
    restored: Tensor = stored_form.only("rows").restored(values, quantized.shape)
    return restored


def _dimensions(tensor: Any) -> list[int | None]:
    """The dimension that each of the mesh's cuts into runs, if any."""
    # Where one cuts with a stride, the others do not give runs either.
    if any(type(own) not in (Shard, Replicate) and not own.is_partial() for own in tensor.placements):
        return [None for _ in tensor.placements]
    return [own.dim % tensor.ndim if type(own) is Shard else None for own in tensor.placements]


def _plain(value: Any) -> Any:
    return value.full_tensor() if isinstance(value, DTensor) else value
