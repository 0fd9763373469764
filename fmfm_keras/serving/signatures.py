"""The signatures of an export, and the names of their inputs."""

import functools
import itertools
import keyword
import operator
import re
from collections.abc import Callable, Sequence

from fmfm_keras.features import Schema
from fmfm_keras.features.kinds.encoded import Raw
from fmfm_keras.runtime import tf
from fmfm_keras.serving.examples import columns_of
from fmfm_keras.serving.scoring import Scoring, without_faulty
from fmfm_keras.serving.text import numbers_in, vectors_in
from fmfm_keras.tensor import Tensor

CLASSIFY, REGRESS = "classify", "regress"

TEXT_TWINS = {"serving_default": "predict_text", "rank": "rank_text"}
"""The signatures that need no NaN, and so suit strict JSON, by the names of those that they call."""

IS_VALID = "is_valid"
_NO_SCORE = -1.0

type Signature = tf.types.experimental.ConcreteFunction


def safe_names(names: Sequence[str]) -> dict[str, str]:
    """Each name, or where TensorFlow would refuse or change it, a like one that differs from all in more than case."""

    def safe(name: str) -> str:
        plain = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "column"
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            plain = name
        return f"column_{plain}" if plain[0].isdigit() or keyword.iskeyword(plain) or plain == "self" else plain

    chosen: dict[str, str] = {}
    taken: set[str] = set()
    for name in sorted(names, key=lambda name: safe(name) != name):  # those that need no change choose first
        candidates = (safe(name) + (f"_{number}" if number > 1 else "") for number in itertools.count(1))
        chosen[name] = next(candidate for candidate in candidates if candidate.lower() not in taken)
        taken.add(chosen[name].lower())
    return {name: chosen[name] for name in names}


def signatures_of(scoring: Scoring, schema: Schema, context: Sequence[str]) -> dict[str, Signature]:
    records = [tf.TensorSpec([None], tf.string, "inputs")]
    by_rows = column_signature(scoring.rows, schema, schema.input_columns)

    def scores_of(records: Tensor) -> list[Tensor]:
        columns, faults = columns_of(records, scoring.encoder)
        scores = by_rows(*(columns[name] for name in schema.input_columns))
        return [without_faulty(scores[name], faults) for name in schema.output_names]

    def classify(records: Tensor) -> dict[str, Tensor]:
        scores, classes = scores_of(records), schema.output_names
        if isinstance(schema.label, str):
            scores, classes = [1 - scores[0], scores[0]], ("0", "1")
        return {"scores": tf.stack(scores, 1), "classes": tf.tile([classes], [tf.size(records), 1])}

    def regress(records: Tensor) -> dict[str, Tensor]:
        return {"outputs": scores_of(records)[0]}

    signatures = {"serving_default": by_rows}
    if all(label.is_binary for label in schema.targets):
        signatures[CLASSIFY] = _traced(classify, records)
    elif len(schema.labels) == 1:
        signatures[REGRESS] = _traced(regress, records)
    if context:
        signatures["rank"] = column_signature(scoring.rank, schema, context)
    return signatures | {
        twin: _by_text(signatures[name], schema) for name, twin in TEXT_TWINS.items() if name in signatures
    }


def column_signature(score: Callable[[Raw], list[Tensor]], schema: Schema, once_a_request: Sequence[str]) -> Signature:
    """Takes a tensor for each input column: `[requests]` for those given `once_a_request`, else `[requests, N]`."""
    names, shapes = safe_names(schema.input_columns), schema.input_shapes
    axes = {column: 1 if column in once_a_request else 2 for column in names}
    specs = [
        tf.TensorSpec([*[None] * axes[column], *shapes[column]], dtype, names[column])
        for column, dtype in schema.input_types.items()
    ]

    def scored(*tensors: Tensor) -> dict[str, Tensor]:
        # A server does not check a request against the signature, and ops would broadcast or reshape what misfits.
        raw = {column: tf.ensure_shape(x, spec.shape) for column, x, spec in zip(names, tensors, specs)}
        for count in set(axes.values()):
            sizes = tf.stack([tf.shape(raw[column])[:count] for column in names if axes[column] == count])
            tf.debugging.Assert(tf.reduce_all(sizes == sizes[0]), ["The inputs differ in their numbers of rows."])
        return dict(zip(schema.output_names, score(raw)))

    return _traced(scored, specs)


def _by_text(signature: Signature, schema: Schema) -> Signature:
    """`signature` with a string for each number and vector. A malformed row scores -1, and is not `IS_VALID`."""
    typed, shapes = signature.structured_input_signature[0], schema.input_shapes.values()
    specs = [
        tf.TensorSpec(spec.shape[:-1] if shape else spec.shape, tf.string, spec.name)
        for spec, shape in zip(typed, shapes)
    ]
    most_axes = max(spec.shape.rank for spec in specs)

    def scored(*texts: Tensor) -> dict[str, Tensor]:
        columns, faults = [], []
        for text, spec, shape in zip(texts, typed, shapes):
            if spec.dtype == tf.string:
                columns.append(text)
                continue
            numbers, is_faulty = vectors_in(text, shape[0]) if shape else numbers_in(text)
            columns.append(numbers)
            faults.append(is_faulty if text.shape.rank == most_axes else is_faulty[:, None])  # of a ranking's context
        scores = signature(*columns)
        is_valid = ~functools.reduce(operator.or_, [*faults, *(~tf.math.is_finite(x) for x in scores.values())])
        return {IS_VALID: is_valid} | {name: tf.where(is_valid, x, _NO_SCORE) for name, x in scores.items()}

    return _traced(scored, specs)


def _traced(function: Callable[..., dict[str, Tensor]], specs: list[tf.TensorSpec]) -> Signature:
    return tf.function(function, autograph=False).get_concrete_function(*specs)
