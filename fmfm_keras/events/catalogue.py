"""What is known of the whole log at once: its items, and a sample of its events."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources import Batch
from fmfm_keras.sources.row_sample import RowSample

_SAMPLE_EVENTS = 2_000_000
_FEWEST_TO_MERGE = 1_000_000


@dataclass(frozen=True)
class Pool:
    """Items to draw from, in the order of time. One may come several times."""

    items: np.ndarray
    moments: np.ndarray

    def known_at(self, moments: np.ndarray) -> np.ndarray:
        """For each moment, how many of the first entries are no later."""
        return np.searchsorted(self.moments, moments, "right")


@dataclass(frozen=True)
class Catalogue:
    """The items, in the order of their first events.

    Attributes:
        first_events: Each item once.
        sampled_events: All events, or of a large log one to two million of them.
    """

    tokens: pa.Array
    first_events: Pool
    sampled_events: Pool

    def size_before(self, moment: float) -> int:
        """How many items had had an event before that moment. They are the first of `tokens`."""
        return int(np.searchsorted(self.first_events.moments, moment))


class CatalogueBuilder:
    def __init__(self) -> None:
        self._firsts: list[pa.Table] = []
        self._sample = RowSample(_SAMPLE_EVENTS)

    def add(self, items: pa.DictionaryArray, moments: np.ndarray) -> None:
        events = pa.record_batch({"item": items.dictionary_decode(), "moment": moments})
        self._sample.add(Batch(events, str, clean=True))
        self._firsts.append(_first_of_each(pa.table(events)))
        if sum(map(len, self._firsts[1:])) > max(len(self._firsts[0]), _FEWEST_TO_MERGE):
            self._firsts = [_first_of_each(pa.concat_tables(self._firsts))]

    def finished(self) -> Catalogue:
        in_order = [("moment", "ascending"), ("item", "ascending")]
        firsts = _first_of_each(pa.concat_tables(self._firsts)).sort_by(in_order)
        sample = pa.Table.from_batches([batch.table for batch in self._sample.batches()]).sort_by(in_order[:1])
        tokens = firsts["item"].combine_chunks()
        return Catalogue(
            tokens,
            Pool(np.arange(len(tokens)), firsts["moment"].to_numpy()),
            Pool(pc.index_in(sample["item"], tokens).to_numpy().astype(np.int64), sample["moment"].to_numpy()),
        )


def _first_of_each(events: pa.Table) -> pa.Table:
    return events.group_by("item").aggregate([("moment", "min")]).rename_columns(["item", "moment"])
