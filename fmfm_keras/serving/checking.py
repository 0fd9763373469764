"""Compares each signature of a written export with the Keras model, before the export is published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.core.walk import walk
from fmfm_keras.features import FieldEncoder, Schema, encoder_of
from fmfm_keras.runtime import tf
from fmfm_keras.scoring.predictors import ModelPredictor, all_predictions
from fmfm_keras.serving.signatures import CLASSIFY, REGRESS, TEXT_TWINS, Signature, safe_names
from fmfm_keras.sources import Batch
from fmfm_keras.sources.row_sample import without_dictionaries

_REQUESTS, _CANDIDATES = 8, 16
_ALONE = 8

# How far a probability may be off, at the most and in the mean. For a number, in units of four standard deviations.
_BY_QUANTIZATION = {None: (1e-4, 2e-5), "float16": (0.01, 0.002), "int8": (0.15, 0.02)}
_IN_HALF_PRECISION = (0.1, 0.02)


@dataclass(frozen=True)
class SampleRequests:
    """Rows such as requests hold, and what the Keras model predicts for them.

    Attributes:
        rows: Raw values. Each run of 16 rows has one context, so that they serve as rankings too.
        expected: `(rows, outputs)` predictions.
    """

    rows: pa.Table
    expected: np.ndarray

    @classmethod
    def of(cls, model: keras.Model, context: Sequence[str], fixed: pa.RecordBatch) -> SampleRequests:
        """`fixed` has one row of the columns that are held at one value."""
        encoder = encoder_of(model)
        rows = _sample_rows(encoder, context)
        for name in fixed.column_names:
            held = without_dictionaries(fixed)[name].take(np.zeros(len(rows), int))
            rows = rows.set_column(rows.column_names.index(name), name, held)
        clean = [column.combine_chunks() for column in rows.columns]
        clean = [column.dictionary_encode() if column.type == pa.string() else column for column in clean]
        table, parts = pa.record_batch(clean, rows.column_names), []
        # The first rows are scored alone, so that a score that depends on its batch differs from the export's.
        for part, batch_size in ((table[:_ALONE], 1), (table[_ALONE:], None)):
            predictions = all_predictions(
                ModelPredictor(model), [Batch(part, str, clean=True)], batch_size, warns=False
            )
            parts.append(np.stack(list(encoder.schema.with_joints(predictions).values()), axis=1))
        expected = np.concatenate(parts)
        if not np.isfinite(expected).all():
            raise ValueError("The model scores NaN for rows with unknown or missing values, so it is not fit to serve.")
        return cls(rows, expected)


def check_export(
    signatures: Mapping[str, Signature],
    model: keras.Model,
    served: Schema,
    requests: SampleRequests,
    context: Sequence[str],
    quantize: str | None,
) -> None:
    most, mean = _BY_QUANTIZATION[quantize]
    if any(layer.compute_dtype in ("float16", "bfloat16") for layer in walk(model)):
        most, mean = max(most, _IN_HALF_PRECISION[0]), max(mean, _IN_HALF_PRECISION[1])
    encoder = encoder_of(model)
    units = [1 if label.is_probability else 4 * encoder.deviation_of(label.name) for label in encoder.schema.targets]
    for name, scores in _served_scores(signatures, served, requests.rows, context).items():
        rounding = 2 * np.spacing(np.abs(requests.expected))  # of a number whose mean is far larger than its deviation
        gaps = (np.abs(scores - requests.expected) - rounding) / [*units, *[1] * len(encoder.schema.joints)]
        if not (gaps.max() <= most and gaps.mean() <= mean):  # true of NaN too
            advice = (
                f"Export it without quantize={quantize!r}."
                if quantize
                else "Look for a layer of your own that is random, depends on the batch, or changes what a layer of "
                "ours computes other than in `call`."
            )
            raise ValueError(
                f'Nothing was published: the signature "{name}" differs from the model by up to {gaps.max():.2g}. '
                + advice
            )


def _sample_rows(encoder: FieldEncoder, context: Sequence[str]) -> pa.Table:
    """The last row has only missing values, as the warm-up requests have."""
    random, count = np.random.default_rng(0), _REQUESTS * _CANDIDATES
    columns = {}
    for field in (field for field in encoder.schema.fields if field.columns):
        missing = pa.array([""]) if field.raw_type == "string" else pa.array([np.nan], pa.float32())
        if field.vector_size:
            missing = pa.array([[np.nan] * field.vector_size], pa.list_(pa.float32(), field.vector_size))
        for name, values in field.sample_values(encoder.coder.lookups, random, count - 1).items():
            values = pa.concat_arrays([values.cast(missing.type), missing])
            columns[name] = values.take(np.arange(count) | _CANDIDATES - 1) if name in context else values
    return pa.table(columns)


def _served_scores(
    signatures: Mapping[str, Signature], schema: Schema, rows: pa.Table, context: Sequence[str]
) -> dict[str, np.ndarray]:
    """For each signature, `(rows, outputs)` predictions."""
    names, outputs = safe_names(schema.input_columns), schema.output_names
    values = {name: rows[name].to_pylist() for name in schema.input_columns}
    columns = {name: tf.constant(values[name], dtype) for name, dtype in schema.input_types.items()}
    texts = {name: tf.constant(list(map(str, own))) for name, own in values.items()}

    def by_label(signature: str, inputs: Mapping[str, object]) -> np.ndarray:
        results = signatures[signature](**{names[name]: tensor for name, tensor in inputs.items()})
        return np.stack([np.ravel(results[output]) for output in outputs], axis=1)

    examples = tf.constant([_example(row) for row in rows.to_pylist()])
    plain = {"serving_default": columns, TEXT_TWINS["serving_default"]: texts}
    scores = {signature: by_label(signature, inputs) for signature, inputs in plain.items()}
    if CLASSIFY in signatures:
        scores[CLASSIFY] = np.asarray(signatures[CLASSIFY](inputs=examples)["scores"])[:, -len(outputs) :]
    if REGRESS in signatures:
        scores[REGRESS] = np.asarray(signatures[REGRESS](inputs=examples)["outputs"])[:, None]
    for signature, inputs in {"rank": columns, TEXT_TWINS["rank"]: texts}.items() if context else ():
        grids = {name: tf.reshape(x, (_REQUESTS, _CANDIDATES, *x.shape[1:])) for name, x in inputs.items()}
        scores[signature] = by_label(signature, {name: x[:, 0] if name in context else x for name, x in grids.items()})
    return scores


def _example(row: Mapping[str, str | float | list[float]]) -> bytes:
    example = tf.train.Example()
    for name, value in row.items():
        if isinstance(value, str) and value:
            example.features.feature[name].bytes_list.value.append(value.encode())
        elif isinstance(value, float) and not np.isnan(value):
            example.features.feature[name].float_list.value.append(value)
        elif isinstance(value, list) and not np.isnan(value).all():
            example.features.feature[name].float_list.value.extend(value)
    return example.SerializeToString()
