"""Where each field's rows lie in the tables, and how a batch's rows are gathered and pooled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from fmfm_keras.features.layout import Features, FieldLayout, FieldSpec, list_keys
from fmfm_keras.features.ops import require
from fmfm_keras.layers.base import Tensor

Read = Callable[[int, Tensor], Tensor]
"""Gives the rows of the table of some width."""


@dataclass
class Group:
    """Rows that are read together: those of single-valued fields of one width, or the items of one list field."""

    fields: list[FieldSpec]
    width: int
    places: Tensor
    scale: Tensor | None  # multiplies the rows
    owners: Tensor | None = None  # for a list, the row of the batch that each item belongs to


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
        groups = []
        if singles := layout.singles:
            ids, scale = features["ids"], features.get("values")
            if check:
                ids, scale = self._checked(ids, scale, singles)
            scale = None if scale is None else tf.cast(scale, dtype)
            places = ids + np.array([self.offsets[spec.vocabulary] for spec in singles], np.int32)
            if not self.mixed:
                groups.append(Group(singles, self.widths[0], places, scale))
            else:  # (fields, batch), so that each field's rows come out in one piece
                places, scale = (None if part is None else tf.transpose(part) for part in (places, scale))
                for width in dict.fromkeys(self.widths[spec.vocabulary] for spec in singles):
                    own = [i for i, spec in enumerate(singles) if self.widths[spec.vocabulary] == width]
                    part = scale if scale is None or scale.shape[0] == 1 else tf.gather(scale, own)
                    groups.append(Group([singles[i] for i in own], width, tf.gather(places, own), part))
        for spec in layout.lists:
            ids, values = (features[key] for key in list_keys(spec.number))
            filled = tf.where(values != 0)  # the padding is never read
            ids, scale = tf.gather_nd(ids, filled)[:, None], tf.gather_nd(values, filled)[:, None]
            if check:
                ids, scale = self._checked(ids, scale, [spec])
            places = ids[:, 0] + self.offsets[spec.vocabulary]
            groups.append(
                Group([spec], self.widths[spec.vocabulary], places, tf.cast(scale[:, 0], dtype), filled[:, 0])
            )
        return groups

    def _checked(self, ids: Tensor, scale: Tensor | None, fields: list[FieldSpec]) -> tuple[Tensor, Tensor]:
        """An id out of range raises. XLA drops assertions and would read another row, so there it gives NaN."""
        last = np.array([self.layout.sizes[spec.vocabulary] - 1 for spec in fields], ids.dtype.as_numpy_dtype)
        lowest, highest = tf.reduce_min(ids, axis=0), tf.reduce_max(ids, axis=0)
        bad_fields = (lowest < 0) | (highest > last)
        field = tf.argmax(tf.cast(bad_fields, tf.int32))
        require(
            ~tf.reduce_any(bad_fields),
            *("An id is out of range: field", tf.gather([spec.number for spec in fields], field)),
            *("has id", tf.gather(tf.where(lowest < 0, lowest, highest), field)),
            *("but its ids run from 0 to", tf.gather(last, field)),
            "Encode the data with the encoder that the model was built on.",
        )
        # Nothing waits for the assertion, so two tables that read the same ids share the work on them.
        clipped = tf.minimum(tf.maximum(ids, 0), last)
        poison = tf.where(tf.reduce_any(clipped != ids, axis=1, keepdims=True), np.nan, 1.0)
        return tf.cast(clipped, tf.int32), poison if scale is None else poison * tf.cast(scale, tf.float32)

    def assemble(self, groups: Sequence[Group], rows: Sequence[Tensor], features: Features) -> Any:
        """The scaled rows of the groups as `(batch, fields, width)`, or for mixed widths a list of `(batch, width)`."""
        parts = []
        for group, x in zip(groups, rows):
            if group.owners is not None:
                x = tf.math.unsorted_segment_sum(x, group.owners, batch_size(features))
                parts.append(x if self.mixed else x[:, None])
            else:
                parts += tf.unstack(x, len(group.fields)) if self.mixed else [x]
        order = np.argsort([spec.number for group in groups for spec in group.fields])
        if self.mixed:
            return [parts[i] for i in order]
        stacked = tf.concat(parts, axis=1)
        return stacked if np.all(np.diff(order) > 0) else tf.gather(stacked, order, axis=1)

    def embed(self, features: Features, layout: FieldLayout, read: Read, dtype: str, check: bool) -> Any:
        groups = self.groups(features, layout, dtype, check)
        rows = [read(group.width, group.places) for group in groups]
        rows = [x if group.scale is None else x * group.scale[..., None] for group, x in zip(groups, rows)]
        return self.assemble(groups, rows, features)


def batch_size(features: Features) -> Tensor:
    return tf.shape(next(iter(features.values())))[0]
