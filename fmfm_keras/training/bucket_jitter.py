"""Lets neighbouring values of a number share what they learn, by moving some training rows one bucket up or down."""

import numpy as np
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.features import FieldEncoder


class BucketJitter:
    """The moves of a batch follow from the seed and the step, so a resumed run repeats them."""

    def __init__(self, encoder: FieldEncoder, seed: int) -> None:
        layout, self._seed = encoder.layout, seed
        assert layout.counts is not None
        fields = {name: field for field in encoder.schema.fields for name in field.field_names}
        by_column = [fields[spec.name].chances_of_moving(layout.counts[spec.vocabulary]) for spec in layout.singles]
        chances = {column: own for column, own in enumerate(by_column) if own is not None}
        self._columns = list(chances)
        self._starts = np.cumsum([0, *(own.shape[1] for own in chances.values())])[:-1]
        self._down, self._up = np.concatenate([np.zeros((2, 0)), *chances.values()], axis=1)

    def applied(self, table: pa.RecordBatch, step: int) -> pa.RecordBatch:
        if not self._columns:
            return table
        ids = encoded.matrix_of(table["ids"], "int32").copy()
        places = ids[:, self._columns] + self._starts
        draws = np.random.default_rng([self._seed, 4, step]).random(places.shape)
        ids[:, self._columns] += (draws >= 1 - self._up[places]).astype(np.int32) - (draws < self._down[places])
        return table.set_column(table.column_names.index("ids"), "ids", encoded.column_of(ids))
