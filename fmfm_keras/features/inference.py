"""Which columns of a source become fields: sampling it, and dropping the ids of rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fmfm_keras import sources
from fmfm_keras.errors import DataError
from fmfm_keras.features.counting import TokenCounter
from fmfm_keras.features.guessing import guess
from fmfm_keras.features.guessing.lists import guess_vector
from fmfm_keras.features.guessing.profile import Profile
from fmfm_keras.features.kinds import Categorical, Field, MultiValued
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.batch import fold
from fmfm_keras.sources.formats import libffm
from fmfm_keras.sources.reader import no_rows_in
from fmfm_keras.sources.sharing import pooled_sample
from fmfm_keras.sources.values import cells
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.workers import WorkerGroup

_SAMPLE_ROWS = 50_000
_UNIQUE_SHARE = 0.99  # a log may repeat a few rows
_FEWEST_ROWS_TO_DROP = 20


def infer(
    source: Source, request: Request, declared: Sequence[Field], workers: WorkerGroup
) -> tuple[list[Field], dict[str, str]]:
    """The fields in the columns' order, and a reason for each column that was used or dropped."""
    if not (sample := pooled_sample(sources.read(source, request), _SAMPLE_ROWS, workers)):
        raise no_rows_in(source)
    columns = _columns(sample)
    keys = {fold(key) for batch in sample for origin in batch.joined.values() for key in origin.keys}
    given = {field.name: (field, "declared") for field in declared}
    profiles: dict[str, Profile | None] = dict.fromkeys(columns)  # None for a column that needs no more guessing
    for name, parts in columns.items():
        if name in request.columns:
            continue
        if name.removesuffix(libffm.VALUES) not in columns.keys() - {name} and (vector := guess_vector(name, parts)):
            given[name] = vector
        else:
            profiles[name] = Profile.of(parts)
    weights = {
        name: name + libffm.VALUES
        for name, profile in profiles.items()
        if profile and profile.listed and profiles.get(name + libffm.VALUES)
    }
    fields, reasons, suspects = {}, {}, []
    for name, profile in profiles.items():
        if name in given:
            fields[name], reasons[name] = given[name]
        elif name in weights:
            fields[name] = MultiValued(name, weights=weights[name], pooling="sum")
            reasons[name] = "lists, with a column of their values"
        elif profile and name not in weights.values():
            fields[name], reasons[name] = guess(name, profile, is_key=fold(name) in keys)
            if fields[name] == Categorical(name) and _unique(len(profile.values), profile.rows):
                suspects.append(name)
    for name in _unique_throughout(source, replace(request, columns=tuple(suspects), others=False), workers):
        del fields[name]
        reasons[name] = "an id that is unique for each row, so it cannot generalise"
    for field in list(fields.values()):
        for name in field.field_names:
            if name != field.name and name in fields and name not in given:
                del fields[name]
                reasons[name] = f'"{field.name}" gives a field of this name; rename the column to keep both'
    if not fields:
        raise DataError(f"No column is left to learn from besides the label. Dropped: {list(reasons)}.")
    return list(fields.values()), reasons


def _columns(sample: list[Batch]) -> dict[str, list[Column]]:
    """Each column's parts. Files may spell a column's name differently."""
    columns: dict[str, list[Column]] = {}
    spelled: dict[str, str] = {}
    for batch in sample:
        for name in batch.table.column_names:
            known = spelled.setdefault(fold(name), name)
            known = name if known in batch.table.column_names else known
            columns.setdefault(known, []).append(Column.of(batch, name))
    return columns


def _unique(distinct: float, rows: float) -> bool:
    return rows >= _FEWEST_ROWS_TO_DROP and distinct >= _UNIQUE_SHARE * rows


def _unique_throughout(source: Source, request: Request, workers: WorkerGroup) -> list[str]:
    """A sample cannot tell a row's id from one of very many users, so those columns are counted in full."""
    if not request.columns:
        return []
    counter, rows = TokenCounter(), 0
    for batch in sources.read(source, request):
        rows += len(batch)
        texts = [cells.as_text(Column.of(batch, name)) for name in request.columns]
        counter.add([(slot, text, None) for slot, text in enumerate(texts)])
    counter, rows = counter.pooled(workers), workers.total(rows)
    distinct = sum(np.bincount(part["slot"], minlength=len(request.columns)) for part in counter.totals())
    return [name for name, count in zip(request.columns, np.atleast_1d(distinct)) if _unique(count, rows)]
