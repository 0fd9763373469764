"""`Tables`: the variables that hold a layer's rows, and the ways to read and write them by vocabulary."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.embedding.lookup import Lookup
from fmfm_keras.tensor import Tensor

type RowReader = Callable[[Tensor], Tensor]
"""From some places to a table's rows at those places."""

_CHUNK_ROWS = 1 << 15

_quantized: ContextVar[Mapping[int, RowReader] | None] = ContextVar("quantized", default=None)


class Tables(Sequence[keras.Variable]):
    """One variable for each width of row, in the order of `lookup.table_rows`."""

    def __init__(self, lookup: Lookup, variables: Sequence[keras.Variable]) -> None:
        self._lookup, self._variables = lookup, list(variables)
        for variable in variables:
            mark_as_table(variable)

    def __len__(self) -> int:
        return len(self._variables)

    def __getitem__(self, place: Any) -> Any:
        return self._variables[place]

    def of_width(self, width: int) -> keras.Variable:
        return self._variables[list(self._lookup.table_rows).index(width)]

    def chunks(self, vocabulary: int) -> Iterator[tuple[slice, np.ndarray]]:
        """A vocabulary's ids and their rows, a few at a time."""
        size, offset = self._lookup.layout.sizes[vocabulary], self._lookup.offsets[vocabulary]
        table = self.of_width(self._lookup.widths[vocabulary])
        for start in range(0, size, _CHUNK_ROWS):
            ids = slice(start, min(start + _CHUNK_ROWS, size))
            places = ops.arange(offset + ids.start, offset + ids.stop)
            yield ids, ops.convert_to_numpy(backend.gather_rows(table, places))

    def write(self, vocabulary: int, ids: slice, rows: np.ndarray) -> None:
        backend.write_rows(self.of_width(rows.shape[1]), self._lookup.offsets[vocabulary] + ids.start, rows)

    def get_rows(self) -> list[np.ndarray]:
        """For each vocabulary, the row of each of its ids."""
        return self._lookup.split({table.shape[1]: table.numpy() for table in self})

    def set_rows(self, rows: Sequence[np.ndarray]) -> None:
        for table, values in zip(self, self._lookup.join(rows).values()):
            table.assign(values)


def mark_as_table(weight: keras.Variable) -> None:
    """Tells `LazyAdam` that a step looks up only some of its rows. A regularizer touches them all."""
    weight.is_table = weight.regularizer is None


def read_rows(table: keras.Variable, places: Tensor) -> Tensor:
    reader = (_quantized.get() or {}).get(id(table))
    return reader(places) if reader else backend.gather_rows(table, places)


@contextlib.contextmanager
def read_from_copies(readers: Mapping[int, RowReader]) -> Iterator[None]:
    """While an export is traced, its tables are read from copies with fewer bits. `readers` goes by their `id`.

    This cannot be an argument, since a table may lie within a user's layer, which would not pass it on.
    """
    with _quantized.set(readers):
        yield
