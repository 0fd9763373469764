"""The signatures of an export, and the names of their inputs."""

import itertools
import keyword
import re
from collections.abc import Callable, Sequence

from fmfm_keras.features import Schema
from fmfm_keras.features.kinds.encoded import Raw
from fmfm_keras.runtime import tf
from fmfm_keras.serving.examples import columns_of
from fmfm_keras.serving.scoring import Scoring
from fmfm_keras.tensor import Tensor

CLASSIFY, REGRESS = "classify", "regress"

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
    names, shapes = safe_names(schema.input_columns), schema.input_shapes
    records = [tf.TensorSpec([None], tf.string, "inputs")]

    def by_columns(score: Callable[[Raw], list[Tensor]], once_a_request: Sequence[str]) -> Signature:
        specs = [
            tf.TensorSpec([None, *([] if column in once_a_request else [None]), *shapes[column]], dtype, names[column])
            for column, dtype in schema.input_types.items()
        ]
        return _traced(lambda *columns: dict(zip(schema.output_names, score(dict(zip(names, columns))))), specs)

    def classify(records: Tensor) -> dict[str, Tensor]:
        scores, classes = scoring.rows(*columns_of(records, scoring.encoder)), schema.output_names
        if isinstance(schema.label, str):
            scores, classes = [1 - scores[0], scores[0]], ("0", "1")
        return {"scores": tf.stack(scores, 1), "classes": tf.tile([classes], [tf.size(records), 1])}

    def regress(records: Tensor) -> dict[str, Tensor]:
        return {"outputs": scoring.rows(*columns_of(records, scoring.encoder))[0]}

    signatures = {"serving_default": by_columns(scoring.rows, schema.input_columns)}
    if all(label.is_binary for label in schema.targets):
        signatures[CLASSIFY] = _traced(classify, records)
    elif len(schema.labels) == 1:
        signatures[REGRESS] = _traced(regress, records)
    return signatures | ({"rank": by_columns(scoring.rank, context)} if context else {})


def _traced(function: Callable[..., dict[str, Tensor]], specs: list[tf.TensorSpec]) -> Signature:
    return tf.function(function, autograph=False).get_concrete_function(*specs)
