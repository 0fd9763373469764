"""Copies of weights that are only put aside, to be given back later. A large one waits in a temporary file."""

import io
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO

import keras
import numpy as np

from fmfm_keras.kernels.memory import values_of
from fmfm_keras.sources.spool import writing_temporary_files

_MOST_IN_MEMORY = 8 << 20  # bytes. Writing more to the system's file cache is no slower than copying it.


class Snapshot:
    """A copy of an array, which numpy takes for one."""

    def __init__(self, array: np.ndarray) -> None:
        self._shape, self._dtype = array.shape, array.dtype
        with writing_temporary_files():
            self._file: IO[bytes] = tempfile.TemporaryFile() if array.nbytes > _MOST_IN_MEMORY else io.BytesIO()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.write(_bytes_of(np.ascontiguousarray(array)))
            self._file.flush()

    def copy_into(self, array: np.ndarray) -> None:
        self._file.seek(0)
        self._file.readinto(_bytes_of(array))  # type: ignore[attr-defined]

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        self.copy_into(array := np.empty(self._shape, self._dtype))
        return array


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def snapshots_of(weights: Sequence[keras.Variable]) -> list[Snapshot]:
    parked = []
    for weight in weights:
        with values_of(weight, writes=False) as values:
            parked.append(Snapshot(values))
    return parked


def assign(weights: Sequence[keras.Variable], arrays: Sequence[Snapshot | np.ndarray]) -> None:
    """In place, where `weight.assign` would hold one more copy."""
    for weight, array in zip(weights, arrays):
        with values_of(weight, writes=True) as values:
            if isinstance(array, Snapshot):
                array.copy_into(values)
            else:
                values[...] = array


def move_towards(weight: keras.Variable, earlier: Snapshot, share: float | np.ndarray) -> None:
    """Move the weight that share of the way to `earlier`. It works in place, since a table may be gigabytes."""
    with values_of(weight, writes=True) as values:
        if np.issubdtype(values.dtype, np.floating):
            difference = np.asarray(earlier)
            difference -= values
            difference *= share
            values += difference
