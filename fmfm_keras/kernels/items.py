"""`Items`: a batch as the kernels read it, with no padding."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fmfm_keras.core.layout import FieldLayout, list_keys, vector_key
from fmfm_keras.data import encoded


@dataclass(frozen=True)
class Items:
    """The ids and values of a batch, field after field, with the single-valued fields first.

    Attributes:
        starts: `(fields, batch + 1)`. The items of field f in example e run from `starts[f, e]` to `starts[f, e + 1]`.
        singles: The number of items that are in no list.
        vectors: The numbers of the vector fields, by their keys among the features.
    """

    layout: FieldLayout
    starts: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    singles: int
    vectors: dict[str, np.ndarray]

    @classmethod
    def of(cls, table: pa.RecordBatch, layout: FieldLayout) -> Items:
        """From encoded rows. The arrays are new, so a kernel may change them."""
        batch, numbers = len(table), [spec.number for spec in layout.singles]
        lists = {spec.number: [table.column(key) for key in list_keys(spec.number)] for spec in layout.lists}
        offsets = {number: ids.offsets.to_numpy() for number, (ids, _) in lists.items()}
        end = singles = batch * len(numbers)
        total = singles + sum(int(own[-1] - own[0]) for own in offsets.values())
        starts = np.empty((len(layout.fields), batch + 1), np.int32)
        ids, values = np.empty(total, np.int32), np.ones(total, np.float32)
        if numbers:
            firsts = np.arange(0, singles, batch, dtype=np.int32)
            starts[numbers] = firsts[:, None] + np.arange(batch + 1, dtype=np.int32)
            ids[:singles].reshape(-1, batch)[:] = encoded.matrix_of(table["ids"], "int32").T
        if "values" in table.column_names:
            values[:singles].reshape(-1, batch)[:] = encoded.matrix_of(table["values"], "float32").T
        for number, own in offsets.items():
            start, end = end, end + own[-1] - own[0]
            np.add(own, start - own[0], out=starts[number])
            for flat, column in zip((ids, values), lists[number]):
                flat[start:end] = column.values.to_numpy()[own[0] : own[-1]]
        keys = [vector_key(spec.number) for spec in layout.vectors]
        return cls(
            layout, starts, ids, values, singles, {key: encoded.matrix_of(table[key], "float32") for key in keys}
        )

    @property
    def batch(self) -> int:
        return self.starts.shape[1] - 1

    def longest(self, field: int) -> int:
        """The columns that the field takes when it is padded."""
        return max(int(np.diff(self.starts[field]).max()), 1)

    def features(self) -> dict[str, np.ndarray]:
        """As a model takes them."""
        parts = {"ids": self.ids, "values": self.values}
        keys = {spec.key for spec in self.layout.input_specs} & parts.keys()
        features = {key: parts[key][: self.singles].reshape(-1, self.batch).T for key in keys}
        for spec in self.layout.lists:
            own = self.starts[spec.number]
            for key, flat in zip(list_keys(spec.number), parts.values()):
                features[key] = encoded.padded(flat[own[0] : own[-1]], np.diff(own), self.longest(spec.number))
        return features | self.vectors

    def require_in_range(self) -> None:
        """Also for an item of value 0."""
        fields = [*self.layout.singles, *self.layout.lists]
        starts = self.starts[[spec.number for spec in fields], 0]
        filled = np.flatnonzero(np.diff(starts, append=len(self.ids)))
        highest = np.maximum.reduceat(self.ids.view(np.uint32), starts[filled])  # a negative id is the highest so
        for number, found in zip(filled, highest.tolist()):
            if found >= (size := self.layout.sizes[fields[number].vocabulary]):
                raise ValueError(
                    f'An id is out of range: field "{fields[number].name}" has id {np.uint32(found).view(np.int32)}, '
                    f"but its ids run from 0 to {size - 1}. Encode the data with the encoder that the model was "
                    "built on."
                )
