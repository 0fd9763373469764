"""What a layer can say of itself. The defaults are the safe answers, and other people's layers get them too."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import numpy as np

from fmfm_keras.core.layout import FieldLayout, FieldSpec
from fmfm_keras.core.scopes import Substitute
from fmfm_keras.tensor import Tensor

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
    OTHER_TERM = "is a term of the logit with none of these forms"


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


def copy_into_corner(weight: keras.Variable, larger: keras.Variable) -> None:
    """Write `weight` over the first rows and columns of `larger`. The rest, which is an added field's, stays."""
    values = weight.numpy()
    if values.shape != tuple(larger.shape):
        corner, values = values, np.array(larger.numpy())
        values[tuple(map(slice, corner.shape))] = corner
    larger.assign(values)


class ServingStore(Protocol):
    """Holds the weights of an export.

    Attributes:
        layout: The encoder's, which gives no id out of range.
    """

    layout: FieldLayout

    def reader(self, table: keras.Variable) -> Callable[[Tensor], Tensor]:
        """A function from places to the table's rows, which may be stored with fewer bits."""

    def constant(self, values: np.ndarray) -> Tensor:
        """An array that was computed from the weights once."""


class Abilities:
    """The questions that `cost`, `Prune`, a warm start, `explain` and `export` put to a layer."""

    role: Role | None = None
    """None unless the layer's output is exactly what the role says."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "call" in vars(cls) and "role" not in vars(cls):  # it may compute anything, whatever its parent does
            cls.role = None

    def flops(self, features: int = 0) -> int:
        """Multiplications and additions for one example, which has so many `features` in the mean."""
        layer = self._described()
        return 0 if isinstance(layer, keras.layers.Embedding) or not layer.weights else 2 * layer.count_params()

    def numbers_per_example(self) -> int:
        """In the largest tensor that it makes from a table. It decides how many examples make a good batch."""
        return 0

    def embedding_dims(self) -> dict[str, int]:
        """Each field's embedding size, if the layer looks embeddings up."""
        return {}

    def sparsity(self) -> dict[str, float]:
        """The share of its "pairs" or its "mlp" weights that is pruned. Empty for a layer that cannot be pruned."""
        return {}

    def prune(self, sparsity: Mapping[str, float]) -> None:
        """Zero the weakest of its weights, up to these shares."""

    def compacted(self) -> keras.layers.Layer | None:
        """A smaller layer with the same output, without what was pruned, if there is one."""
        return None

    def served(self, store: ServingStore) -> Substitute | None:
        """A cheaper way to compute its output in an export, if it has one."""
        return None

    def grown_config(self, growth: Growth) -> dict[str, Any]:
        """The config of its copy in a warm start."""
        return self._described().get_config()

    def hand_weights_to(self, copy: keras.layers.Layer, growth: Growth) -> None:
        """Give that copy the weights with which it predicts as this layer does."""
        for weight, twin in zip(self._described().weights, copy.weights, strict=True):
            copy_into_corner(weight, twin)

    def _described(self) -> keras.layers.Layer:
        return self


class _SafeAnswers(Abilities):
    def __init__(self, layer: keras.layers.Layer) -> None:
        self._foreign = layer

    def _described(self) -> keras.layers.Layer:
        return self._foreign


def abilities_of(layer: keras.layers.Layer) -> Abilities:
    return layer if isinstance(layer, Abilities) else _SafeAnswers(layer)
