"""What inference knows of a column: the distinct values of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fmfm_keras.sources.values import cells, numbers
from fmfm_keras.sources.values.cells import Column, matching

FEW = 50  # so few distinct values lose nothing as categories
MOST = 0.9  # of a column's values; the rest are faults, which reading reports with their line

_ODD_VALUES = 3  # so many distinct values of a shape may be slips or placeholders
_ODD_SHARE = 0.01
_FEWEST_ROWS = 20

# The ways in which a value can be written. The first that fits is its shape.
_SHAPES = (r"^0\d+$", r"^-?\d{16,}$", r"^[-+]?\d+$", numbers.NUMBER, r"\d", "")


@dataclass(frozen=True)
class Profile:
    """The distinct values of a sample that are not missing, and their counts.

    Attributes:
        rows: In the sample.
        listed: Whether the column holds lists. `values` are then their items.
        longest: The most items in a row.
        decimal: The source's `Batch.decimal`.
    """

    values: pa.Array
    counts: np.ndarray
    rows: int
    listed: bool
    longest: int
    decimal: str | None

    @classmethod
    def of(cls, parts: Sequence[Column]) -> Profile:
        lists = [part for part in parts if part.is_list]
        texts = [cells.as_text(part.items() if part.is_list else part).dictionary_decode() for part in parts]
        encoded = cells.canonical(pa.concat_arrays(texts)).dictionary_encode()
        values, rows = encoded.dictionary, sum(len(part.array) for part in parts)
        counts = np.bincount(encoded.indices.to_numpy(), minlength=len(values))
        longest = max((part.lengths().max() for part in lists), default=1)
        profile = cls(values, counts, rows, bool(lists), longest, parts[0].batch.decimal)
        return profile.where(~np.asarray(numbers.is_missing(values), bool))

    def matching(self, pattern: str) -> np.ndarray:
        return matching(self.values, pattern)

    def where(self, keep: np.ndarray) -> Profile:
        return replace(self, values=self.values.filter(keep), counts=self.counts[keep])

    def spread(self, most: int) -> pa.Array:
        """Some of the values, from all over the sample."""
        return self.values.take(np.unique(np.linspace(0, len(self.values) - 1, most).astype(int)))

    def is_odd(self, some: np.ndarray) -> bool:
        """Whether these values are too few to say anything of the column's kind."""
        rows, total = self.counts[some].sum(), self.counts.sum()
        are_few = some.sum() <= min(_ODD_VALUES, np.sum(~some))  # beside zeros alone, a few amounts are the column
        return total >= _FEWEST_ROWS and are_few and rows <= max(1, _ODD_SHARE * total)

    def without_odd_values(self) -> Profile:
        """So that one odd cell does not change the kind. Reading reports it later, with its line."""
        keep, unsorted = np.ones(len(self.values), bool), np.ones(len(self.values), bool)
        for shape in _SHAPES:
            own = unsorted.copy()
            own[unsorted] = matching(self.values.filter(unsorted), shape)
            unsorted &= ~own
            if self.is_odd(own):
                keep &= ~own
        return self.where(keep)
