"""Where each field's rows lie in the tables, and how a batch's rows are gathered and pooled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from fmfm_keras.features.layout import Features, FieldLayout, FieldSpec, list_keys
from fmfm_keras.features.ops import require
from fmfm_keras.layers import fusing
from fmfm_keras.layers.base import Tensor

Read = Callable[[int, Tensor], Tensor]
"""Gives the rows of the table of some width."""

_ITEM_COUNTS = np.union1d(1024 * np.arange(4), fusing.sizes_from(4096, 4)).astype(np.int32)


@dataclass
class Group:
    """Rows of one table that are read together: those of single-valued fields, or the items of lists."""

    fields: list[FieldSpec]
    width: int
    places: Tensor
    scale: Tensor | None  # multiplies the rows
    # Items are summed into (batch, outputs, width). There is an output for each field, or in a bag for each column.
    owners: Tensor | None = None  # each item's place in the flattened (batch, outputs)
    outputs: int | Tensor = 0
    real: Tensor | None = None  # for filled items: false for the filling

    def filled(self) -> "Group":
        """With the last item repeated, at a scale of 0, up to one of a few counts that XLA can compile for."""
        if self.owners is None:
            return self
        count = tf.size(self.owners)
        numbers = tf.range(fusing.rounded_up(count, _ITEM_COUNTS))
        taken, real = tf.minimum(numbers, count - 1), numbers < count
        places, scale, owners = (tf.gather(part, taken) for part in (self.places, self.scale, self.owners))
        return replace(self, places=places, scale=scale * tf.cast(real, scale.dtype), owners=owners, real=real)

    def pooled(self, rows: Tensor, features: Features) -> Tensor:
        """The items' rows as `(batch, outputs, width)`."""
        batch = batch_size(features)
        recurs = self.real is not None and isinstance(self.outputs, int)  # a bag's columns vary
        add = fusing.segment_sums if recurs else tf.math.unsorted_segment_sum
        return tf.reshape(add(rows, self.owners, batch * self.outputs), (batch, self.outputs, self.width))


class Lookup:
    """Vocabularies of one width lie in one table, one after another."""

    def __init__(self, layout: FieldLayout, widths: Sequence[int]) -> None:
        self.layout, self.widths = layout, tuple(widths)
        self.table_rows: dict[int, int] = {}
        self.offsets = []
        for size, width in zip(layout.sizes, widths):
            self.offsets.append(self.table_rows.get(width, 0))
            self.table_rows[width] = self.offsets[-1] + size
        self.mixed = len(self.table_rows) > 1

    def join(self, parts: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """An array for each vocabulary as an array for each table."""
        return {
            width: np.concatenate([part for part, own in zip(parts, self.widths) if own == width])
            for width in self.table_rows
        }

    def split(self, tables: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        spans = zip(self.widths, self.offsets, self.layout.sizes)
        return [tables[width][offset : offset + size] for width, offset, size in spans]

    def groups(self, features: Features, layout: FieldLayout, dtype: str, check: bool) -> list[Group]:
        """What to read for the fields of `layout`."""
        groups = self._singles(features, layout.singles, dtype, check) if layout.singles else []
        for width, own in self._by_width(layout.lists).items():
            groups.append(self._items(features, [layout.lists[i] for i in own], width, dtype, check))
        return groups

    def _by_width(self, fields: Sequence[FieldSpec]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for i, spec in enumerate(fields):
            found.setdefault(self.widths[spec.vocabulary], []).append(i)
        return found

    def _singles(self, features: Features, fields: list[FieldSpec], dtype: str, check: bool) -> list[Group]:
        places, scale = self._places(features["ids"], features.get("values"), fields, None, dtype, check)
        if not self.mixed:
            return [Group(fields, self.widths[0], places, scale)]
        # (fields, batch), so that each field's rows come out in one piece
        places, scale = (None if part is None else tf.transpose(part) for part in (places, scale))
        shared = "values" not in features  # then it is one number for each row, or none
        return [
            Group([fields[i] for i in own], width, tf.gather(places, own), scale if shared else tf.gather(scale, own))
            for width, own in self._by_width(fields).items()
        ]

    def _items(self, features: Features, fields: list[FieldSpec], width: int, dtype: str, check: bool) -> Group:
        ids, values = ([features[list_keys(spec.number)[i]] for spec in fields] for i in (0, 1))
        if len({part.dtype for part in ids}) > 1:
            ids = [tf.cast(part, tf.int64) for part in ids]
        ends = tf.cumsum(tf.stack(tf.shape_n(ids))[:, 1])
        column_fields = tf.raw_ops.UpperBound(sorted_inputs=ends[None], values=tf.range(ends[-1])[None])[0]
        values = tf.concat([tf.cast(part, dtype) for part in values], 1)
        used = values != 0  # the padding is never read
        ids = tf.concat(ids, 1)
        ids = tf.where(used, ids, tf.zeros((), ids.dtype)) if check else ids
        places, scale = self._places(ids, values, fields, column_fields, dtype, check)
        cells = tf.cast(tf.where(tf.reshape(used, [-1]))[:, 0], tf.int32)
        places, scale = (tf.gather(tf.reshape(part, [-1]), cells) for part in (places, scale))
        return Group(fields, width, places, scale, *self._owners(cells, column_fields, len(fields)))

    def _owners(self, cells: Tensor, column_fields: Tensor, fields: int) -> tuple[Tensor, Any]:
        """A `Group`'s owners and outputs, for items in `cells` of the lists side by side."""
        columns = tf.size(column_fields)
        rows = tf.truncatediv(cells, columns)
        return rows if fields == 1 else rows * fields + tf.gather(column_fields, cells - rows * columns), fields

    def _places(
        self, ids: Tensor, scale: Tensor | None, fields: list[FieldSpec], column_fields: Any, dtype: str, check: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The ids' places in their tables, and their scale. Column i is of field `column_fields[i]`, or else i."""
        facts = [(s.number, self.layout.sizes[s.vocabulary] - 1, self.offsets[s.vocabulary]) for s in fields]
        numbers, last, offsets = (
            part if column_fields is None else tf.gather(part, column_fields) for part in np.array(facts, np.int32).T
        )
        if check:
            ids, poison = _checked(ids, tf.cast(last, ids.dtype), numbers)
            scale = poison if scale is None else tf.cast(poison, dtype) * tf.cast(scale, dtype)
        return ids + offsets, None if scale is None else tf.cast(scale, dtype)

    def assemble(self, groups: Sequence[Group], rows: Sequence[Tensor], features: Features) -> Any:
        """The scaled rows of the groups as `(batch, fields, width)`, or for mixed widths a list of `(batch, width)`."""
        parts = [x if group.owners is None else group.pooled(x, features) for group, x in zip(groups, rows)]
        order = np.argsort([spec.number for group in groups for spec in group.fields])
        if self.mixed:
            fields = [
                field
                for group, x in zip(groups, parts)
                for field in tf.unstack(x, len(group.fields), axis=0 if group.owners is None else 1)
            ]
            return [fields[i] for i in order]
        stacked = tf.concat(parts, axis=1)
        return stacked if np.all(np.diff(order) > 0) else tf.gather(stacked, order, axis=1)

    def embed(self, features: Features, layout: FieldLayout, read: Read, dtype: str, check: bool) -> Any:
        groups = self.groups(features, layout, dtype, check)
        rows = [read(group.width, group.places) for group in groups]
        rows = [x if group.scale is None else x * group.scale[..., None] for group, x in zip(groups, rows)]
        return self.assemble(groups, rows, features)


def _checked(ids: Tensor, last: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """The ids, and a factor for each row. An id out of range raises; XLA drops assertions, so the factor is NaN."""
    lowest, highest = tf.reduce_min(ids, axis=0), tf.reduce_max(ids, axis=0)
    bad = (lowest < 0) | (highest > last)
    column = tf.argmax(tf.pad(tf.cast(bad, tf.int32), [[0, 1]]))  # a list may have no columns, which argmax refuses
    facts = tf.stack([tf.cast(numbers, ids.dtype), tf.where(lowest < 0, lowest, highest), last])
    field, culprit, limit = tf.unstack(tf.gather(tf.pad(facts, [[0, 0], [0, 1]]), column, axis=1))
    require(
        ~tf.reduce_any(bad),
        *("An id is out of range: field", field, "has id", culprit, "but its ids run from 0 to", limit),
        "Encode the data with the encoder that the model was built on.",
    )
    # Nothing waits for the assertion, so two tables that read the same ids share the work on them.
    clipped = tf.minimum(tf.maximum(ids, 0), last)
    return tf.cast(clipped, tf.int32), tf.where(tf.reduce_any(clipped != ids, axis=1, keepdims=True), np.nan, 1.0)


def batch_size(features: Features) -> Tensor:
    return tf.shape(next(iter(features.values())))[0]
