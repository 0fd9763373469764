"""What a caller can change about a model's computation for a while, without changing its layers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import keras

from fmfm_keras.tensor import Tensor

type Substitute = Callable[[Any], Any]
"""Takes a layer's input, and gives its output."""

_substitutes: ContextVar[Mapping[int, Substitute] | None] = ContextVar("substitutes", default=None)
_joins: ContextVar[list[tuple[Sequence[Tensor], Tensor]] | None] = ContextVar("joins", default=None)
_penalty_factor: ContextVar[Tensor | float] = ContextVar("penalty_factor", default=1.0)


@contextlib.contextmanager
def _holding[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def substituted(by_layer: Mapping[keras.layers.Layer, Substitute]) -> contextlib.AbstractContextManager[None]:
    """Inside, these layers compute their outputs in another way, such as from quantised tables.

    A layer asks for its substitute in its own `call`. So this reaches nested layers, and whatever a subclass does
    around `super().call` still happens.
    """
    return _holding(_substitutes, {id(layer): substitute for layer, substitute in by_layer.items()})


def substitute_for(layer: keras.layers.Layer) -> Substitute | None:
    return (_substitutes.get() or {}).get(id(layer))


def penalty_times(factor: Tensor) -> contextlib.AbstractContextManager[None]:
    """Inside, every table's `l2` is multiplied by `factor`."""
    return _holding(_penalty_factor, factor)


def penalty_factor() -> Tensor | float:
    return _penalty_factor.get()


def with_known_joins() -> contextlib.AbstractContextManager[None]:
    """Inside, a tensor that `note_join` has seen split up is not joined anew from its pieces."""
    return _holding(_joins, [])


def note_join(pieces: Sequence[Tensor], whole: Tensor) -> None:
    if (joins := _joins.get()) is not None:
        joins.append((pieces, whole))


def known_join(pieces: Sequence[Tensor]) -> Tensor | None:
    for known, whole in _joins.get() or ():
        if len(known) == len(pieces) and all(one is other for one, other in zip(known, pieces)):
            return whole
    return None
