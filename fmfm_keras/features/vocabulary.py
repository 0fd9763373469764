"""`Vocabulary`: what was learned of one field, or of several that share it."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.features.counts.table import CountTable
from fmfm_keras.sources.values.cells import offsets_of


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The features of a field. Id 0 is always "unknown".

    Attributes:
        counts: How often each id occurred, with row weights.
        tokens: The token of each id from 1 on. None for hashed fields, numbers and times.
        edges: For numbers, the upper end of each interval but the last; an edge belongs to the interval below.
        intervals: The id of each interval.
        missing: The id of NaN.
        mean: Of a scaled number.
        deviation: Of a scaled number. With 0, for one that never varied, every number is scaled to 0.
        usual_range: For numbers, the range that held nine in ten of those that were not 0.
        means: Of each coordinate of a vector.
        scales: One over each coordinate's deviation, or 0 for one that never varied.
        count_table: Of a `Counts` field.
    """

    counts: np.ndarray
    tokens: pa.Array | None = None
    edges: tuple[float, ...] = ()
    intervals: tuple[int, ...] = ()
    missing: int = 0
    mean: float = 0.0
    deviation: float = 1.0
    usual_range: tuple[float, ...] = ()
    means: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    count_table: CountTable | None = None

    def __len__(self) -> int:
        return len(self.counts)

    def _scalars(self) -> dict[str, Any]:
        """Only a vector has its two, which leaves the digests of format version 1 as they are."""
        names = [option.name for option in dataclasses.fields(self)[2:-1]]
        return {name: getattr(self, name) for name in names if self.means or name not in ("means", "scales")}

    def digest(self) -> bytes:
        """Of all that decides which value gets which id."""
        deciding = {name: value for name, value in self._scalars().items() if name != "usual_range"}
        state = hashlib.sha256(json.dumps([len(self), deciding]).encode())
        if self.tokens is not None and len(self.tokens):
            offsets = offsets_of(self.tokens)
            state.update(np.diff(offsets).tobytes())
            state.update(memoryview(self.tokens.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        if self.count_table:
            state.update(self.count_table.digest())
        return state.digest()

    def to_arrow(self) -> tuple[dict[str, Any], pa.RecordBatch]:
        """What JSON can hold, and a table with a row for each id."""
        tokens = pa.nulls(len(self), pa.string())
        if self.tokens is not None:
            tokens = pa.concat_arrays([tokens[:1], self.tokens])
        table = pa.record_batch({"count": self.counts.astype(np.float64), "token": tokens})
        return {"has_tokens": self.tokens is not None, **self._scalars()}, table

    @classmethod
    def from_arrow(cls, scalars: dict[str, Any], table: pa.RecordBatch) -> Vocabulary:
        options: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in scalars.items()}
        tokens = table["token"][1:] if options.pop("has_tokens") else None
        return cls(table["count"].to_numpy(), tokens, **options)
