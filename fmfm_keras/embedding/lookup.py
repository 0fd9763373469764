"""Where each field's rows lie in the tables, and how a batch's rows are gathered and pooled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from fmfm_keras.core import backend, tensorflow_only
from fmfm_keras.core.layout import Features, FieldLayout, FieldSpec, list_keys
from fmfm_keras.embedding.packed_lists import PackedLists, column_lists
from fmfm_keras.tensor import Tensor

type Embeddings = Tensor | list[Tensor]
"""`(batch, fields, dim)`, or a list with a `(batch, dim_f)` or `(batch, 1, dim_f)` for each field."""

type Read = Callable[[int, Tensor], Tensor]
"""From a width and some places, to the rows at those places in the table of that width."""


@dataclass(frozen=True)
class Gather:
    """Rows of one table that are read together: those of single-valued fields, or the items of lists.

    Attributes:
        fields: Whose rows they are.
        width: Of the table.
        places: Of the rows in the table.
        scale: Multiplies the rows. It is NaN for an example with an id out of range, and 0 for padding.
        by_field: Turns the scaled rows into those of the fields: `(batch, fields, width)`, or a list.
        is_item: For lists, False for padding.
    """

    fields: Sequence[FieldSpec]
    width: int
    places: Tensor
    scale: Tensor | None
    by_field: Callable[[Tensor], Embeddings]
    is_item: Tensor | None = None


@dataclass(frozen=True)
class Reading:
    """How a batch is to be read.

    Attributes:
        dtype: Of the tables.
        checks_ids: False where the ids come straight from an encoder.
        few_shapes: Whether XLA will compile for the shapes of the rows.
        pools_lists: False leaves each item of a list in a place of its own, and no row is multiplied by its value.
        pools_histories: False does so for the items of histories alone.
    """

    dtype: str
    checks_ids: bool = True
    few_shapes: bool = False
    pools_lists: bool = True
    pools_histories: bool = True

    def pools(self, spec: FieldSpec) -> bool:
        """Whether the field comes out as one row, times its values."""
        return self.pools_lists and (self.pools_histories or spec.attended_by is None)


class Lookup:
    """Vocabularies of one width lie in one table, one after another.

    Attributes:
        table_rows: The number of rows in each table, by its width.
        offsets: Where each vocabulary begins in its table.
        mixed: Whether there are several widths.
    """

    def __init__(self, layout: FieldLayout, widths: Sequence[int]) -> None:
        self.layout, self.widths = layout, tuple(widths)
        self.table_rows: dict[int, int] = {}
        self.offsets = []
        for size, width in zip(layout.sizes, widths):
            self.offsets.append(self.table_rows.get(width, 0))
            self.table_rows[width] = self.offsets[-1] + size
        self.mixed = len(self.table_rows) > 1
        self._constant = backend.IndexConstants()

    @property
    def packs_lists(self) -> bool:
        return "packed lists" in tensorflow_only.SHORTCUTS and tensorflow_only.is_on_cpu()

    def join(self, parts: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """An array for each vocabulary as an array for each table."""
        return {
            width: np.concatenate([part for part, own in zip(parts, self.widths) if own == width])
            for width in self.table_rows
        }

    def split(self, tables: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """An array for each table as a view for each vocabulary."""
        spans = zip(self.widths, self.offsets, self.layout.sizes)
        return [tables[width][offset : offset + size] for width, offset, size in spans]

    def embed(self, features: Features, layout: FieldLayout, read: Read, reading: Reading) -> Embeddings:
        """The scaled and pooled rows of the fields of `layout`."""
        gathers = self.gathers(features, layout, reading)
        return self.assemble(gathers, [scaled(read(gather.width, gather.places), gather) for gather in gathers])

    def gathers(self, features: Features, layout: FieldLayout, reading: Reading) -> list[Gather]:
        """What to read for the fields of `layout`."""
        gathers = self._singles(features, layout.singles, reading) if layout.singles else []
        packed = [spec for spec in layout.lists if reading.pools(spec) and self.packs_lists]
        for own in self._by_width(packed).values():
            gathers.append(self._packed_lists(features, [packed[i] for i in own], reading))
        return gathers + [self._padded_list(features, spec, reading) for spec in layout.lists if spec not in packed]

    def assemble(self, gathers: Sequence[Gather], rows: Sequence[Tensor]) -> Embeddings:
        """The gathers' scaled rows as `(batch, fields, width)`, or for mixed widths as a list of `(batch, width)`."""
        if self.mixed:
            return [row for _, row in sorted(self.by_field(gathers, rows).items())]
        parts = [gather.by_field(own) for gather, own in zip(gathers, rows)]
        order = np.argsort([spec.number for gather in gathers for spec in gather.fields])
        stacked = parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=1)
        return stacked if np.all(np.diff(order) > 0) else ops.take(stacked, self._constant(order), axis=1)

    def by_field(self, gathers: Sequence[Gather], rows: Sequence[Tensor]) -> dict[int, Tensor]:
        """The same by each field's number: `(batch, width)`, or `(batch, longest, width)` for a list not pooled."""
        found: dict[int, Tensor] = {}
        for gather, own in zip(gathers, rows):
            part = gather.by_field(own)
            listed = part if isinstance(part, list) else ops.unstack(part, len(gather.fields), 1)
            found |= zip((spec.number for spec in gather.fields), listed)
        return found

    def _by_width(self, fields: Sequence[FieldSpec]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for i, spec in enumerate(fields):
            found.setdefault(self.widths[spec.vocabulary], []).append(i)
        return found

    def _singles(self, features: Features, fields: list[FieldSpec], reading: Reading) -> list[Gather]:
        places, scale = self._places(features["ids"], features.get("values"), fields, reading)
        if not self.mixed:
            return [Gather(fields, self.widths[0], places, scale, by_field=lambda rows: rows)]
        # As (fields, batch), so that each field's rows come out in one piece.
        places, scale = ops.transpose(places), None if scale is None else ops.transpose(scale)
        gathers = []
        for width, own in self._by_width(fields).items():
            own_scale = ops.take(scale, self._constant(own), axis=0) if "values" in features else scale
            own_places = ops.take(places, self._constant(own), axis=0)
            gathers.append(Gather([fields[i] for i in own], width, own_places, own_scale, _along_first_axis))
        return gathers

    def _padded_list(self, features: Features, spec: FieldSpec, reading: Reading) -> Gather:
        ids, values = (features[key] for key in list_keys(spec.number))
        is_item = ops.not_equal(values, 0)
        places, scale = self._places(ops.where(is_item, ids, ops.zeros_like(ids)), values, [spec], reading)
        by_field = _pooled if reading.pools(spec) else lambda rows: [rows]
        return Gather([spec], self.widths[spec.vocabulary], places, scale, by_field, is_item)

    def _packed_lists(self, features: Features, fields: list[FieldSpec], reading: Reading) -> Gather:
        id_lists, value_lists = ([features[list_keys(spec.number)[i]] for spec in fields] for i in (0, 1))
        columns = column_lists(id_lists)
        ids = ops.concatenate(id_lists, 1)
        values = ops.concatenate([ops.cast(part, reading.dtype) for part in value_lists], 1)
        if reading.checks_ids:  # padding may hold any id
            ids = ops.where(ops.not_equal(values, 0), ids, ops.zeros_like(ids))
        places, scale = self._places(ids, values, fields, reading, columns)
        assert scale is not None
        packed = PackedLists.of(values, columns, len(fields), filled=reading.few_shapes)
        width = self.widths[fields[0].vocabulary]
        return Gather(fields, width, packed.take(places), packed.take_values(scale), packed.pooled, packed.is_item)

    def _places(
        self,
        ids: Tensor,
        values: Tensor | None,
        fields: list[FieldSpec],
        reading: Reading,
        columns: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The ids' places in the tables, and their scale. Column i is of field `columns[i]`, or else of field i."""

        def by_column(numbers: list[int]) -> Tensor:
            return self._constant(numbers) if columns is None else ops.take(self._constant(numbers), columns, axis=0)

        scale = None if values is None or not reading.pools(fields[0]) else ops.cast(values, reading.dtype)
        if reading.checks_ids:
            last = ops.cast(by_column([self.layout.sizes[spec.vocabulary] - 1 for spec in fields]), ids.dtype)
            if tensorflow_only.is_on_cpu():
                numbers = by_column([spec.number for spec in fields])
                ids = tensorflow_only.checked_ids(
                    ids, *(ops.broadcast_to(x, ops.shape(ids)[1:]) for x in (last, numbers))
                )
            clipped = ops.minimum(ops.maximum(ids, ops.zeros_like(last)), last)
            is_bad = ops.any(ops.not_equal(clipped, ids), axis=1, keepdims=True)
            usual = ops.ones((), reading.dtype) if scale is None else scale
            ids, scale = clipped, ops.where(is_bad, ops.full((), np.nan, reading.dtype), usual)
        offsets = by_column([self.offsets[spec.vocabulary] for spec in fields])
        return ops.cast(ids, backend.index_dtype()) + offsets, scale


def scaled(rows: Tensor, gather: Gather) -> Tensor:
    return rows if gather.scale is None else rows * ops.expand_dims(gather.scale, -1)


def _pooled(rows: Tensor) -> Tensor:
    return ops.sum(rows, axis=1, keepdims=True)


def _along_first_axis(rows: Tensor) -> list[Tensor]:
    return list(ops.unstack(rows, rows.shape[0], axis=0))
