"""How a model's inputs and outputs answer to its schema."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from fmfm_keras.features import encoder_of


def by_label(model: keras.Model, outputs: Any) -> dict[str, Any]:
    """The model's outputs, by the names of the schema's labels."""
    labels = encoder_of(model).schema.labels
    flat = keras.tree.flatten(outputs)
    if len(labels) == 1 == len(flat):
        named = {labels[0]: flat[0]}
    else:
        named = dict(outputs) if isinstance(outputs, Mapping) else dict(zip(model.output_names, flat))
    if set(named) != set(labels) or any(tuple(output.shape[1:]) != (1,) for output in named.values()):
        raise ValueError(
            f"The model needs a (batch, 1) probability for each of the labels {list(labels)}, got "
            f"{ {name: tuple(output.shape) for name, output in named.items()} }. "
            f'Write keras.Model(inputs, {{"{labels[0]}": probability, ...}}).'
        )
    return {name: named[name] for name in labels}


def probabilities_of(model: keras.Model, outputs: Any) -> list[Any]:
    """A float32 `(batch,)` for each of the schema's labels."""
    return [tf.cast(tf.squeeze(output, 1), tf.float32) for output in by_label(model, outputs).values()]


def check_inputs(model: keras.Model) -> None:
    expected = encoder_of(model).layout.inputs()
    if len(model.inputs) != len(expected):
        raise ValueError(
            "The model has inputs besides those of encoder.inputs(), which a source cannot fill. "
            "Make them fields of the schema, or use Keras's own fit, predict and export."
        )
