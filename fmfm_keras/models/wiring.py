"""How a model's inputs and outputs answer to its schema."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import ops

from fmfm_keras.core.protocol import Role, role_of
from fmfm_keras.core.walk import walk
from fmfm_keras.features import encoder_of
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.head import Head
from fmfm_keras.tensor import Tensor

type Outputs = Tensor | Sequence[Tensor] | Mapping[str, Tensor]

_END_WITH_A_SIGMOID = (
    "Its outputs are taken as probabilities, so end it with fk.layers.ClickProbability()([logit]), and compile it "
    "without from_logits. Keras's loss uses the logit all the same."
)


def by_label(model: keras.Model, outputs: Outputs) -> dict[str, Tensor]:
    """The model's outputs, by the names of the schema's labels."""
    labels = encoder_of(model).schema.labels
    flat = keras.tree.flatten(outputs)
    if len(labels) == 1 == len(flat):
        named = {labels[0]: flat[0]}
    else:
        named = dict(outputs) if isinstance(outputs, Mapping) else dict(zip(model.output_names, flat))
        label_of = {key: name for name, key in encoder_of(model).schema.keras_names.items()}
        named = {label_of.get(key, key): output for key, output in named.items()}
    if set(named) != set(labels) or any(tuple(output.shape[1:]) != (1,) for output in named.values()):
        raise ValueError(
            f"The model needs a (batch, 1) prediction for each of the labels {list(labels)}, got "
            f"{ {name: tuple(output.shape) for name, output in named.items()} }. "
            f'Write keras.Model(inputs, {{"{labels[0]}": probability, ...}}).'
        )
    return {name: named[name] for name in labels}


def predictions_of(model: keras.Model, outputs: Outputs) -> list[Tensor]:
    """A float32 `(batch,)` for each of the schema's labels."""
    return [ops.cast(ops.squeeze(output, 1), "float32") for output in by_label(model, outputs).values()]


def heads_of(model: keras.Model) -> dict[str, Head]:
    """For each label whose output is that of a head, that layer."""
    heads = {id(layer.output): layer for layer in model.layers if role_of(layer) is Role.HEAD}
    return {name: heads[id(output)] for name, output in by_label(model, model.output).items() if id(output) in heads}


def check_wiring(model: keras.Model) -> None:
    """Raise unless a source can fill the model's inputs, and its outputs are meant as probabilities."""
    if len(model.inputs) != len(encoder_of(model).layout.input_specs):
        raise ValueError(
            "The model has inputs besides those of encoder.inputs(), which a source cannot fill. "
            "Make them fields of the schema, or use Keras's own fit, predict and export."
        )
    if any(getattr(loss, "from_logits", False) for loss in keras.tree.flatten(getattr(model, "loss", None))):
        raise ValueError(f"The model is compiled with from_logits=True, so it gives logits. {_END_WITH_A_SIGMOID}")


def require_probabilities(scores: np.ndarray) -> None:
    if (outside := (scores < 0) | (scores > 1 + 1e-6)).any():
        raise ValueError(f"The model gives {scores[outside][0]:.3g}, which may be a logit. {_END_WITH_A_SIGMOID}")


def numbers_per_example(model: keras.Model) -> int:
    """In the tensors that the model makes from its tables. It decides how many examples make a good batch."""
    return max(sum(layer.numbers_per_example() for layer in walk(model, BaseLayer)), 1)
