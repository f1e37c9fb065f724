"""Hooks that record what each kind of module gets."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ._statistics import Moments, Padding, weight_sample

Fields = Iterator[tuple[str, Tensor]]
WIDE_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# What releases of transformers call an attention module's cache.
CACHE_PARAMETERS = {"cache", "past_key_values", "past_key_value", "layer_past"}
KEY_PROJECTIONS = ("k_proj", "qkv_proj", "kv_b_proj")


class Recorder(Protocol):
    def attach(self, hooks: contextlib.ExitStack) -> None: ...

    def fields(self) -> Fields:
        """The tensors for the file, by what follows the module's name."""


def recorders_of(model: nn.Module, padding: Padding) -> Iterator[tuple[str, Recorder]]:
    running: list[CacheRecorder] = []
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            if module.in_features > 0 and module.out_features > 0:
                yield name, LinearRecorder(module, padding)
        elif ExpertsRecorder.takes(module):
            yield name, ExpertsRecorder(module, padding)
        elif CacheRecorder.takes(module):
            yield name, CacheRecorder(module, padding, running)


def _before(module: nn.Module, hook: Callable[[list[Any]], None], hooks: contextlib.ExitStack) -> None:
    """Gives the hook each call's arguments, in the order of the parameters of `forward`."""
    order = list(inspect.signature(module.forward).parameters)

    def call(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = sorted(keywords, key=lambda name: order.index(name) if name in order else len(order))
        hook([*arguments, *(keywords[name] for name in names)])

    hooks.enter_context(module.register_forward_pre_hook(call, with_kwargs=True))


def _with_weights(module: nn.Module) -> contextlib.AbstractContextManager[object]:
    """Outside its own call, a module that accelerate offloads has no values."""
    accelerate = sys.modules.get("accelerate")
    if accelerate is None or not any(weight.is_meta for weight in module.parameters(recurse=False)):
        return contextlib.nullcontext()
    loaded: contextlib.AbstractContextManager[object] = accelerate.utils.align_module_device(module)
    return loaded


class LinearRecorder:
    def __init__(self, module: nn.Linear, padding: Padding) -> None:
        self._module = module
        self._padding = padding
        self._inputs = Moments(module.in_features)

    def attach(self, hooks: contextlib.ExitStack) -> None:
        _before(self._module, self._record, hooks)

    def _record(self, arguments: list[Any]) -> None:
        # A subclass may take something else, such as a row for each of several groups.
        if isinstance(arguments[0], Tensor) and arguments[0].shape[-1] == self._module.in_features:
            self._inputs.add(self._padding.real_rows(arguments[0]))

    def fields(self) -> Fields:
        with _with_weights(self._module):
            weight = getattr(self._module, "weight", None)
            if weight is None or not weight.is_floating_point():
                raise ValueError("its weight is packed; calibrate the model before it is quantized")
            if weight.ndim != 2 or weight.shape[1] != self._module.in_features:
                return
            sample = weight_sample(weight)
        yield "weight_sample", sample
        yield from self._inputs.fields("input")


class ExpertsRecorder:
    """For experts whose weights are stacks. No hook sees inside them, so it computes their first half too."""

    def __init__(self, module: Any, padding: Padding) -> None:
        self._module = module
        self._padding = padding
        self._first = self._first_stack(module)
        is_wide_first = module.down_proj.shape[1] != getattr(module, self._first).shape[2]
        # Llama 4's experts are transposed, and do not say so.
        self._is_transposed = getattr(module, "is_transposed", is_wide_first)
        self._inputs = {
            name: [Moments(weight.shape[1]) for weight in self._stack(name)]
            for name in (self._first, "down_proj")
        }

    @staticmethod
    def _first_stack(module: nn.Module) -> str:
        return "gate_up_proj" if hasattr(module, "gate_up_proj") else "up_proj"

    @classmethod
    def takes(cls, module: nn.Module) -> bool:
        stacks = [getattr(module, name, None) for name in (cls._first_stack(module), "down_proj")]
        are_stacks = all(
            isinstance(own, Tensor) and own.ndim == 3 and own.dtype in WIDE_TYPES for own in stacks
        )
        return are_stacks and (hasattr(module, "_apply_gate") or hasattr(module, "act_fn"))

    def _stack(self, name: str) -> Tensor:
        """The weights as `Linear` has them, with a row for each output."""
        stack: Tensor = getattr(self._module, name)
        return stack.mT if self._is_transposed else stack

    def attach(self, hooks: contextlib.ExitStack) -> None:
        _before(self._module, self._record, hooks)

    def _record(self, arguments: list[Any]) -> None:
        with _with_weights(self._module):
            weights = self._stack(self._first)
            biases = getattr(self._module, f"{self._first}_bias", None)
            for expert, rows in self._routed(*arguments[:2]):
                self._inputs[self._first][expert].add(rows)
                bias = None if biases is None else biases[expert]
                inner = nn.functional.linear(rows.to(weights), weights[expert], bias)
                self._inputs["down_proj"][expert].add(self._activate(inner))

    def _routed(self, states: Tensor, choices: object = None) -> Iterator[tuple[int, Tensor]]:
        """Each expert's number, and the real tokens that go to it."""
        experts = len(self._inputs["down_proj"])
        if isinstance(choices, Tensor) and not choices.is_floating_point():
            rows = self._padding.real_rows(states)
            choices = self._padding.real_rows(choices).to(rows.device)
            for expert in torch.unique(choices).tolist():
                if 0 <= expert < experts:
                    yield expert, rows[(choices == expert).any(-1)]
        elif choices is None:
            # Every expert gets every token, and zeros for one that was routed elsewhere.
            for expert, own in enumerate(states.reshape(experts, -1, states.shape[-1])):
                rows = self._padding.real_rows(own)
                yield expert, rows[rows.any(-1)]

    def _activate(self, inner: Tensor) -> Any:
        module = self._module
        if self._first == "up_proj":
            return module.act_fn(inner)
        if hasattr(module, "_apply_gate"):
            return module._apply_gate(inner)
        gate, up = inner.chunk(2, dim=-1)
        return module.act_fn(gate) * up

    def fields(self) -> Fields:
        for name, experts in self._inputs.items():
            with _with_weights(self._module):
                sample = weight_sample(self._stack(name))
            yield f"{name}.weight_sample", sample
            for field in zip(*(moments.fields("input") for moments in experts)):
                yield f"{name}.{field[0][0]}", torch.stack([tensor for _, tensor in field])


class CacheRecorder:
    """Records keys and values as transformers' cache gets them, which is after any rotary embedding."""

    def __init__(self, module: nn.Module, padding: Padding, running: "list[CacheRecorder]") -> None:
        self._module = module
        self._padding = padding
        # The recorders whose modules are within a call, from the outermost.
        self._running = running
        self._patches = contextlib.ExitStack()
        self._states: dict[str, Moments] = {}

    @staticmethod
    def takes(module: nn.Module) -> bool:
        is_attention = "attention" in type(module).__name__.lower() or _has_key_projection(module)
        return is_attention and not CACHE_PARAMETERS.isdisjoint(inspect.signature(module.forward).parameters)

    def attach(self, hooks: contextlib.ExitStack) -> None:
        _before(self._module, self._enter, hooks)
        hooks.enter_context(self._module.register_forward_hook(lambda *_: self._patches.close()))
        hooks.enter_context(self._patches)

    def _enter(self, arguments: list[Any]) -> None:
        if not self._running:
            for cache in _caches_among(arguments):
                self._patch(cache)
        self._running.append(self)
        self._patches.callback(self._running.pop)

    def _patch(self, cache: Any) -> None:
        update = cache.update

        def recording(key_states: Tensor, value_states: Tensor, *others: Any, **keywords: Any) -> Any:
            self._running[-1]._record(key=key_states, value=value_states)
            return update(key_states, value_states, *others, **keywords)

        cache.update = recording
        self._patches.callback(delattr, cache, "update")

    def _record(self, **states: Tensor) -> None:
        for name, values in states.items():
            # The dimensions are the batch, the heads, the tokens and a head's values.
            rows = self._padding.real_rows(values.transpose(1, -2).flatten(2))
            self._states.setdefault(name, Moments(rows.shape[1])).add(rows)

    def fields(self) -> Fields:
        states = self._states
        # Loaders want scales for such a module, also if it filled no cache.
        if not states and _has_key_projection(self._module):
            states = {"key": Moments(0), "value": Moments(0)}
        for name, moments in states.items():
            yield from moments.fields(name)


def _has_key_projection(module: nn.Module) -> bool:
    return any(hasattr(module, name) for name in KEY_PROJECTIONS)


def _caches_among(arguments: list[Any]) -> Iterator[Any]:
    for argument in arguments:
        if any(kind.__name__ == "Cache" for kind in type(argument).__mro__):
            # The cache of a model with an encoder is a pair.
            halves = [getattr(argument, f"{kind}_attention_cache", None) for kind in ("self", "cross")]
            yield from [half for half in halves if half is not None] or [argument]
