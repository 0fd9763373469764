"""`SidesOfPairs`: the contexts and the candidates of `recommend` and `retrieval_vectors`, and the fields of each."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from fmfm_keras import sources
from fmfm_keras.errors import DataError
from fmfm_keras.features import Field, FieldEncoder, Schema
from fmfm_keras.features.drift import DriftWatch, warn_of_drift
from fmfm_keras.scoring.fixed import Fixed, known_values
from fmfm_keras.serving.candidates import is_distinct_item
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.constants import with_constants
from fmfm_keras.sources.reader import read_all


class SidesOfPairs:
    """The candidates are held in memory, each item once. The contexts are streamed, and get the `fixed` columns.

    Attributes:
        items: The candidates as they are written.
        clean_items: Their `item_fields`, in raw types.
        first_contexts: The first batch of the contexts.
    """

    def __init__(
        self, encoder: FieldEncoder, contexts: Source, candidates: Source, item: str | Sequence[str], fixed: Fixed
    ) -> None:
        known_values(encoder, fixed)
        request = Request((), encoder.schema.input_columns, others=True, conventions=encoder.conventions)
        items = read_all(candidates, request)
        items = replace(
            items, table=items.table.drop_columns([name for name in fixed if name in items.table.schema.names])
        )
        self._batches = sources.not_empty(sources.read(with_constants(contexts, fixed), request), contexts)
        self._encoder, self.first_contexts = encoder, next(self._batches)
        self.context_fields, self.item_fields = _split_fields(
            encoder.schema, self.first_contexts, items, sources.name_of(contexts), sources.name_of(candidates)
        )
        clean = _cleaned(items, self.item_fields)
        is_distinct = is_distinct_item(items, clean, self.item_fields, [item] if isinstance(item, str) else item)
        self.items, self.clean_items = items.filter(is_distinct), clean.filter(is_distinct)
        warn_of_drift(encoder, [self.clean_items], self.item_fields)

    def contexts(self) -> Iterator[tuple[Batch, Batch]]:
        """Once: each batch as it is written, and its `context_fields` in raw types."""
        first, watch = self.first_contexts, DriftWatch(self._encoder, self.context_fields)
        for batch in itertools.chain([first], (_with_columns_of(first, batch) for batch in self._batches)):
            (clean,) = watch.passing([_cleaned(batch, self.context_fields)])
            yield batch, clean
        watch.warn()


def _with_columns_of(first: Batch, batch: Batch) -> Batch:
    """A batch of a sparse format lacks the columns that are missing in all its rows."""
    table = batch.table
    for name in first.table.column_names:
        if name not in table.column_names and not batch.sparse:
            raise DataError(f'{batch.where(0)}: this part of the contexts has no column "{name}", and the first has.')
        table = table if name in table.column_names else table.append_column(name, pa.nulls(len(table)))
    return replace(batch, table=table)


def concatenated(tables: list[pa.Table]) -> pa.Table:
    """A column whose type differs from file to file becomes text."""
    types: dict[str, set[pa.DataType]] = {}
    for field in (field for table in tables for field in table.schema if field.type != pa.null()):
        types.setdefault(field.name, set()).add(field.type)
    for number, table in enumerate(tables):
        as_text = [
            name
            for name in table.column_names
            if len(types.get(name, ())) > 1 and not pa.types.is_nested(table[name].type)
        ]
        tables[number] = table.cast(
            pa.schema(field.with_type(pa.string()) if field.name in as_text else field for field in table.schema)
        )
    return pa.concat_tables(tables, promote_options="permissive")


def _split_fields(
    schema: Schema, contexts: Batch, items: Batch, first: str, second: str
) -> tuple[list[Field], list[Field]]:
    """The fields of the contexts, and those of the candidates."""
    fields = [field for field in schema.fields if field.columns]
    sides = [
        [field for field in fields if set(field.columns) <= set(side.table.column_names)] for side in (contexts, items)
    ]
    for field in fields:
        if (count := sum(field in side for side in sides)) != 1:
            which = f"both the contexts ({first}) and" if count else f"neither the contexts ({first}) nor"
            raise DataError(
                f'The model\'s column "{field.name}" is in {which} the candidates ({second}). Put it in one of the two.'
            )
    if not all(sides):
        raise DataError(
            f"The {'candidates' if sides[0] else 'contexts'} have none of the model's columns. Use fk.predict."
        )
    return sides[0], sides[1]


def _cleaned(batch: Batch, fields: Sequence[Field]) -> Batch:
    columns = {name: column for field in fields for name, column in field.read(batch).items()}
    return Batch(pa.record_batch(columns), batch.where, clean=True)
