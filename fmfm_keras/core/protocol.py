"""The words in which a layer describes itself. `layers.base.BaseLayer` has the questions that it answers."""

import enum
from dataclasses import dataclass

import keras
import numpy as np

from fmfm_keras.core.layout import FieldLayout, FieldSpec

register = keras.saving.register_keras_serializable("fmfm_keras")


class Role(enum.Enum):
    """A layer's part in a model whose logit is a sum over fields and pairs of fields."""

    FEATURES = "passes the encoder's features on"
    EMBEDDING = "gives a row of a table for each field"
    FEATURE_LINEAR = "sums a weight for each feature"
    FIELD_LINEAR = "sums a linear function of each field's embedding"
    PAIRS = "sums a bilinear function of the embeddings of each pair"
    CROSSES = "sums a weight for each pair of features"
    HEAD = "turns a bias plus the terms into a prediction"


def has_known_call(layer: keras.layers.Layer) -> bool:
    """False for a subclass that overrides `call`. It may compute anything, whatever its parent says of itself."""
    return layer.__class__.call.__module__.partition(".")[0] in ("fmfm_keras", "keras")


def role_of(layer: keras.layers.Layer) -> Role | None:
    """None unless the layer's output is exactly what the role says."""
    return getattr(layer, "role", None) if has_known_call(layer) else None


@dataclass(frozen=True)
class Growth:
    """How the vocabularies have grown for a warm start, and which fields it has added after the others.

    Attributes:
        old: The layout that the model was built on.
        new: The layout of today's encoder.
        old_ids: For each old vocabulary, the old id of each new one. A new token had 0, "unknown".
    """

    old: FieldLayout
    new: FieldLayout
    old_ids: tuple[np.ndarray, ...]

    @property
    def added(self) -> tuple[FieldSpec, ...]:
        return self.new.fields[len(self.old.fields) :]


def copy_weights(layer: keras.layers.Layer, copy: keras.layers.Layer) -> None:
    for weight, twin in zip(layer.weights, copy.weights, strict=True):
        copy_into_corner(weight, twin)


def copy_into_corner(weight: keras.Variable, larger: keras.Variable) -> None:
    """Write `weight` over the first rows and columns of `larger`. The rest, which is an added field's, stays."""
    values = weight.numpy()
    if values.shape != tuple(larger.shape):
        corner, values = values, np.array(larger.numpy())
        values[tuple(map(slice, corner.shape))] = corner
    larger.assign(values)
