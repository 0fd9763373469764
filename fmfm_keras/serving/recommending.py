"""`recommend`: the best candidates for each context."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras import sources
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.errors import DataError
from fmfm_keras.features import Field, Schema, encoder_of
from fmfm_keras.features.drift import DriftWatch, warn_of_drift
from fmfm_keras.models.loading import load_model
from fmfm_keras.models.wiring import check_wiring
from fmfm_keras.runtime import refuse_forked_process, require_tensorflow_backend
from fmfm_keras.serving.candidates import is_distinct_item
from fmfm_keras.serving.exclusions import Exclusions
from fmfm_keras.serving.ranker import Ranker
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.reader import read_all
from fmfm_keras.sources.row_sample import without_dictionaries


def recommend(
    model: keras.Model | str | os.PathLike[str],
    contexts: Source,
    candidates: Source,
    k: int = 10,
    *,
    item: str | Sequence[str] = (),
    exclude: Source | None = None,
    exclude_on: tuple[str, str] | None = None,
    rank_by: str | None = None,
) -> pa.Table:
    """The `k` candidates with the highest prediction for each context. The pairs are scored block by block.

    Args:
        model: A Keras model, or its file.
        contexts: A row for each user or request. It is streamed.
        candidates: A row for each item. It is held in memory. Each of the model's columns must be in one of the two.
        k: How many to keep. A context has fewer if too few candidates are left.
        item: The column or columns that name a candidate, so that each is recommended once. Without it, one of the
            model's categorical columns should tell them apart. Rows that are equal throughout always count once.
        exclude: Pairs to leave out, such as a log of what each user has seen.
        exclude_on: The column that names a context in it, and the one that names a candidate. It is needed only
            where the columns of `exclude` leave that in doubt.
        rank_by: For several labels, the one that decides, or a joint probability. The first label by default.

    Returns:
        An Arrow table with the columns of both sources, `rank` from 1 on, and the predictions, named as `predict`
        names them. A candidate's column whose name the contexts have too ends in "_candidate".
    """
    require_tensorflow_backend("fk.recommend", "save the model and call it in a process that has")
    refuse_forked_process()
    check_positive(k=k)
    model = load_model(model)
    check_wiring(model)
    encoder = encoder_of(model)
    schema, outputs = encoder.schema, encoder.schema.output_names
    if rank_by not in (None, *outputs, *schema.labels):
        raise ValueError(f"rank_by takes one of {list(outputs)}, got {rank_by!r}.")
    request = Request((), schema.input_columns, others=True, conventions=encoder.conventions)
    items = read_all(candidates, request)
    batches = sources.not_empty(sources.read(contexts, request), contexts)
    first = next(batches)
    context_fields, item_fields = _split_fields(
        schema, first, items, sources.name_of(contexts), sources.name_of(candidates)
    )
    clean_items = _cleaned(items, item_fields)
    is_distinct = is_distinct_item(items, clean_items, item_fields, [item] if isinstance(item, str) else item)
    items, clean_items = items.filter(is_distinct), clean_items.filter(is_distinct)
    exclusions = None if exclude is None else Exclusions(exclude, exclude_on, first, items)
    warn_of_drift(encoder, [clean_items], item_fields)
    ranker = Ranker(model, context_fields, clean_items, k, outputs.index(rank_by) if rank_by in outputs else 0)
    watch, tables = DriftWatch(encoder, context_fields), []
    for batch in itertools.chain([first], (_with_columns_of(first, batch) for batch in batches)):
        (clean,) = watch.passing([_cleaned(batch, context_fields)])
        rows, ranks, chosen, predictions = ranker.best(clean, exclusions.pairs_of(batch) if exclusions else None)
        added = {"rank": ranks + 1, **dict(zip(outputs, predictions))}
        tables.append(_side_by_side(without_dictionaries(batch.table).take(rows), items.table.take(chosen), added))
    watch.warn()
    if exclusions:
        exclusions.warn_if_unused()
    return _concatenated(tables)


def _with_columns_of(first: Batch, batch: Batch) -> Batch:
    """A batch of a sparse format lacks the columns that are missing in all its rows."""
    table = batch.table
    for name in first.table.column_names:
        if name not in table.column_names and not batch.sparse:
            raise DataError(f'{batch.where(0)}: this part of the contexts has no column "{name}", and the first has.')
        table = table if name in table.column_names else table.append_column(name, pa.nulls(len(table)))
    return replace(batch, table=table)


def _concatenated(tables: list[pa.Table]) -> pa.Table:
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


def _side_by_side(contexts: pa.RecordBatch, items: pa.RecordBatch, added: dict[str, np.ndarray]) -> pa.Table:
    columns = {f"{name}_context" if name in added else name: contexts[name] for name in contexts.column_names}
    for name in items.column_names:
        columns[f"{name}_candidate" if name in columns or name in added else name] = items[name]
    return pa.table(columns | added)
