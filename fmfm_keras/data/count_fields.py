"""`memory=True`: gives a schema a `Counts` field for each label, with the ids and pairs that are worth counting."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fmfm_keras.data.splits.split import Split
from fmfm_keras.features import Counts, Field, Label, Schema
from fmfm_keras.features.counts.choosing import CountSample, chosen_groups
from fmfm_keras.features.counts.table import FOLDS
from fmfm_keras.features.examples import mixed
from fmfm_keras.sources.values.keys import keys_of

_SAMPLE_NUMBERS = 20_000_000  # rows times columns


def with_count_fields(split: Split, adds_fields: bool) -> Schema:
    """The split's schema. With `time=`, all its count fields count only earlier rows."""
    schema = split.schema
    fields = [*schema.fields, *(_chosen_fields(schema, split) if adds_fields else ())]
    if split.timestamps:
        fields = [field.by_time(split.timestamps.name, split.timestamps.format) for field in fields]
    changed = schema.with_fields(fields)
    changed.reasons = schema.reasons
    return changed


def _chosen_fields(schema: Schema, split: Split) -> list[Field]:
    """A label whose counts tell nothing gets no field."""
    names = [field.name for field in schema.fields if field.holds_ids]
    if not names or any(field.borrowed_columns for field in schema.fields):
        return []
    table = pa.concat_batches(list(split.duplicates.workers.pooled(_sample(split, names))))
    fields: list[Field] = []
    for number, label in enumerate(schema.targets):
        if groups := chosen_groups(_labelled(table, names, number, label, is_by_time=bool(split.timestamps))):
            name = "counts" if len(schema.targets) == 1 else f"{label.name}_counts"
            while name in (*schema.field_names, *schema.request().columns):
                name += "_"
            fields.append(Counts(name, groups, label=label.name))
    return fields


def _sample(split: Split, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Of the training rows. Those that validate have no say."""
    schema = split.schema
    step = math.ceil(split.duplicates.workers.total(split.rows.rows) * len(names) / _SAMPLE_NUMBERS)
    for number, (batch, held, _, hashes) in enumerate(split.decisions()):
        table = batch.table
        columns = {f"id{place}": keys_of(table[name]) for place, name in enumerate(names)}
        columns |= {f"label{place}": table[name] for place, name in enumerate(schema.labels)}
        columns["weight"] = (1 - held) * (table[schema.weight].to_numpy() if schema.weight else 1)
        columns["order"] = split.timestamps[number] if split.timestamps else mixed(hashes) % np.uint64(FOLDS)
        yield pa.record_batch(columns).take(np.flatnonzero(columns["weight"] > 0)[::step])


def _labelled(table: pa.RecordBatch, names: list[str], number: int, label: Label, is_by_time: bool) -> CountSample:
    table = table.filter(~np.isnan(table[f"label{number}"].to_numpy()))
    ids = {name: table[f"id{place}"].dictionary_encode().indices.to_numpy() for place, name in enumerate(names)}
    parts, weights = table["order"].to_numpy(), table["weight"].to_numpy()
    if is_by_time:
        parts = np.searchsorted(np.nanquantile(parts, np.arange(1, FOLDS) / FOLDS), parts, "right")
    labels = table[f"label{number}"].to_numpy()
    return CountSample(ids, labels, weights / weights.mean(), parts.astype(np.int32), is_by_time, label.is_probability)
