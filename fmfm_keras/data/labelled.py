"""Whether rows hold labels that a model can learn from."""

from collections.abc import Iterable, Iterator

import numpy as np

from fmfm_keras.errors import DataError
from fmfm_keras.features import Label, Schema
from fmfm_keras.sources import Batch
from fmfm_keras.workers import WorkerGroup


def with_some_label(schema: Schema, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Without the rows that lack every label, since those teach nothing."""
    may_lack_all = all(label.has_gaps for label in schema.targets)
    for batch in batches:
        if may_lack_all:
            is_kept = np.any([~np.isnan(batch.table[name].to_numpy()) for name in schema.labels], axis=0)
            batch = batch if is_kept.all() else batch.filter(is_kept)
        if len(batch):
            yield batch


def lacking_values(schema: Schema, batches: Iterable[Batch], workers: WorkerGroup) -> tuple[Label, str] | None:
    """A label that does not vary, and what no row does, if there is one. Rows of weight 0 do not count."""
    ranges = dict.fromkeys(schema.targets, (np.inf, -np.inf))
    for batch in batches:
        counted = batch.table[schema.weight].to_numpy() > 0 if schema.weight else slice(None)
        for label, (low, high) in ranges.items():
            values = batch.table[label.name].to_numpy()[counted]
            ranges[label] = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
        if not any(label.lacking(*seen) for label, seen in ranges.items()):
            break
    for label, (low, high) in ranges.items():
        if lack := label.lacking(min(workers.values(float(low))), max(workers.values(float(high)))):
            return label, lack
    return None


def require_varied_labels(schema: Schema, batches: Iterable[Batch], origin: str, workers: WorkerGroup) -> None:
    if (lacking := lacking_values(schema, batches, workers)) is None:
        return
    label, lack = lacking
    rows = "row" + (" with a weight above 0" if schema.weight else "")
    rows += f' where "{label.given}" is 1' if label.given else ""
    if label.positive is not None:
        advice = f"Check that positive={label.positive!r} is written as in the data."
    else:
        advice = "Both clicks and rows without one are needed." if label.is_binary else "There is nothing to learn."
    kind = "class" if label.is_binary else "value"
    raise DataError(f'Column "{label.name}" holds a single {kind} in {origin}: no {rows} {lack}. {advice}')
