"""The rows whose columns hold certain values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.reader import Combined, Source, read
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.keys import tokens_in

type Condition = Mapping[str, object]
"""For some columns, the value or the list of values that they must hold."""


def meets(batch: Batch, condition: Condition) -> np.ndarray:
    """For each row. Values match as tokens do, so 4 matches "4" and "4.0"."""
    is_met = np.ones(len(batch), bool)
    for name, wanted in condition.items():
        values = wanted if isinstance(wanted, list | tuple | set | range | np.ndarray) else [wanted]
        written = Batch(pa.record_batch({name: pa.array(list(map(str, values)), pa.string())}), str)
        cells, allowed = (tokens_in(Column.of(side, name)) for side in (batch, written))
        is_met &= np.asarray(pc.is_in(cells.dictionary, allowed.dictionary_decode()), bool)[cells.indices]
    return is_met


def rows_that_meet(source: Source, condition: Condition) -> Source:
    return _RowsThatMeet(source, None, condition) if condition else source


@dataclass(frozen=True, eq=False)
class _RowsThatMeet(Combined):
    condition: Condition

    def batches(self, request: Request) -> Iterator[Batch]:
        for batch in read(self.rows, request.with_more(list(self.condition), request.conventions)):
            yield batch.filter(meets(batch, self.condition))
