"""`importance`: how much worse a model does when one field is shuffled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.scoring.evaluating import labelled_predictor, score_source
from fmfm_keras.scoring.exports import lacks_schema
from fmfm_keras.scoring.intervals import difference
from fmfm_keras.scoring.predictors import AnyModel, all_predictions
from fmfm_keras.sources import Batch, Source, Stored, not_empty
from fmfm_keras.sources.row_sample import RowSample


def importance(
    model: AnyModel,
    source: Source,
    *,
    label: str | None = None,
    max_rows: int = 100_000,
    sampled_rate: float = 1.0,
    seed: int = 0,
) -> pa.Table:
    """Permutation importance (Breiman 2001): each field in turn is shuffled among the rows.

    It shows what this model relies on. Two fields that say the same may share their importance, and a model that was
    trained without one of them may lose nothing.

    Args:
        model: A Keras model, its file, or an export's folder.
        source: Labelled data that it has not trained on.
        label: Of several labels, the one to measure. The first by default.
        max_rows: A larger source is sampled down to at most about so many.
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled.
        seed: Of the shuffles.

    Returns:
        An Arrow table with a row for each `field`, the most important first. `importance` is the rise in log loss, or
        for a number in RMSE, and `low` and `high` are the ends of its 95% interval. `auc_drop` is the fall in AUC.
    """
    check_positive(max_rows=max_rows)
    predictor = labelled_predictor(model, label if lacks_schema(model) else None, sampled_rate)
    schema, label = predictor.schema, label or predictor.schema.labels[0]
    if label not in (*schema.labels, *schema.joints):
        raise ValueError(f"label takes one of {[*schema.labels, *schema.joints]}, got {label!r}.")
    sample = RowSample(max_rows)
    for batch in not_empty(schema.read(source, conventions=predictor.conventions), source):
        sample.add(batch)
    table, random = sample.table(), np.random.default_rng(seed)
    scored, _ = score_source(predictor, Stored([Batch(table, str, clean=True)], source))
    scored.is_counted = False  # all examples of a counted row get the same value, so the row is the interval's unit
    intact, results = scored.with_joints().estimates(label, sampled_rate), []
    measure = "log_loss" if scored.is_probability(label) else "rmse"
    fields, weights = [field for field in schema.fields if field.columns], scored.row_weights(sampled_rate)
    # As one stream, which is long enough for the kernels, and in which encoding overlaps scoring.
    tables = (_with_shuffled(table, field.columns, _shuffled_rows(weights, random)) for field in fields)
    of_all = all_predictions(predictor, (Batch(each, str, clean=True) for each in tables), warns=False)
    for number, field in enumerate(fields):
        predictions = {name: own.reshape(len(fields), -1)[number] for name, own in of_all.items()}
        shuffled = replace(scored, predictions=predictions).with_joints().estimates(label, sampled_rate)
        loss = difference(shuffled[measure], intact[measure])
        result = {"field": field.name, "importance": loss["difference"], "low": loss["low"], "high": loss["high"]}
        if "auc" in intact:
            result["auc_drop"] = intact["auc"].value - shuffled["auc"].value
        results.append(result)
    return pa.Table.from_pylist(results).sort_by([("importance", "descending")])


def _with_shuffled(table: pa.RecordBatch, names: Sequence[str], order: np.ndarray) -> pa.RecordBatch:
    columns = zip(table.column_names, table.columns)
    return pa.record_batch({name: column.take(order) if name in names else column for name, column in columns})


def _shuffled_rows(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each row, the one whose value it gets. A row that stands for more examples gives its value to more."""
    if weights.min() == weights.max():
        return random.permutation(len(weights))
    return random.choice(len(weights), len(weights), p=weights / weights.sum())
