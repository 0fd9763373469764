"""`predict`: a model's predictions, as arrays, as a table or in a file."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from fmfm_keras import sources
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.features import Schema
from fmfm_keras.scoring.fixed import Fixed
from fmfm_keras.scoring.predictors import AnyModel, Predictor, all_predictions, predictor_of
from fmfm_keras.scoring.scored import Predictions
from fmfm_keras.scoring.writing import as_written, checked_target, write_tables
from fmfm_keras.sources import Batch, Source
from fmfm_keras.sources.constants import with_constants
from fmfm_keras.sources.values.cells import Column


def unwrapped[Result](schema: Schema, results: dict[str, Result]) -> Result | dict[str, Result]:
    """The results by label, or the only one if the label was not given in a list."""
    return results[schema.label] if isinstance(schema.label, str) else results


def predict(
    model: AnyModel,
    source: Source,
    batch_size: int | None = None,
    *,
    keep: Sequence[str] | None = None,
    to: str | os.PathLike[str] | None = None,
    fixed: Fixed | None = None,
) -> np.ndarray | Predictions | pa.Table | Path:
    """The prediction for each row, in the source's order. It needs no label column.

    Args:
        model: A Keras model, its file, or an export's folder.
        source: The rows.
        batch_size: At most 2,048 by default, and less for a model with many numbers a row.
        keep: Columns of the source, such as ids, to put beside the predictions. They are text, as they were written.
        to: A `.parquet`, `.csv` or `.tsv` file to stream the result to. It appears only once it is whole.
        fixed: Columns to hold at one value, as in `{"position": 1}`. The source need not have them.

    Returns:
        A numpy `(rows,)`. For a list of labels, a dict of those, with any joint probabilities. With `keep`, an Arrow
        table whose last column is `probability`, or which has a column named after each label. With `to`, its path.
    """
    check_positive(batch_size=1 if batch_size is None else batch_size)
    target = None if to is None else checked_target(to, source)
    predictor = predictor_of(model)
    if fixed:
        predictor.check_fixed(fixed)
        source = with_constants(source, fixed)
    schema, kept = predictor.schema, list(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
    if clashes := [name for name in kept if name in schema.output_names]:
        raise ValueError(f'"{clashes[0]}" is the name of a column of predictions, so it cannot be kept. Leave it out.')
    if keep is None and target is None:
        batches = schema.read(source, labelled=False, conventions=predictor.conventions)
        return unwrapped(schema, schema.with_joints(all_predictions(predictor, batches, batch_size)))
    scored = with_predictions(predictor, source, kept, batch_size)
    types = pa.schema(dict.fromkeys(kept, pa.string()) | dict.fromkeys(schema.output_names, pa.float32()))
    tables = (pa.record_batch([*columns, *schema.with_joints(own).values()], schema=types) for columns, own in scored)
    return pa.Table.from_batches(tables, types) if target is None else write_tables(tables, types, target)


def with_predictions(
    predictor: Predictor, source: Source, kept: Sequence[str], batch_size: int | None
) -> Iterator[tuple[list[pa.Array], Predictions]]:
    """For each batch of the source, its `kept` columns and the predictions for its rows."""
    schema = predictor.schema
    waiting: deque[tuple[int, list[pa.Array]]] = deque()  # the batches that are read, and not yet predicted

    def batches() -> Iterator[Batch]:
        for batch in sources.read(source, schema.request(labelled=False).with_more(kept, predictor.conventions)):
            waiting.append((len(batch), [as_written(Column.of(batch, name)) for name in kept]))
            yield schema.cleaned(batch, False, {})

    pieces, rows = [], 0
    for predictions in predictor.predicted(batches(), batch_size, warns=True):
        pieces.append(np.stack(list(predictions.values())))  # (labels, rows)
        rows += pieces[-1].shape[1]
        while waiting and waiting[0][0] <= rows:
            count, columns = waiting.popleft()
            of_batch, rest = np.split(np.concatenate(pieces, axis=1), [count], axis=1)
            pieces, rows = [rest], rows - count
            yield columns, dict(zip(predictions, of_batch))
