"""The L2 penalty on the rows that a batch looks up."""

from collections.abc import Mapping, MutableMapping

import keras
import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.embedding.lookup import Gather, Lookup
from fmfm_keras.tensor import Tensor


class RowPenalty:
    """Each row has a weight, by which the penalty is in expectation that on the whole table.

    Attributes:
        factor: Multiplies the layer's `l2`. `train` sets it as it sets a learning rate, and puts it back to 1.
    """

    def __init__(self, lookup: Lookup, is_used: bool) -> None:
        self._lookup = lookup
        self.factor = keras.Variable("ones", (), "float32", trainable=False, autocast=False, name="penalty_factor")
        weights = lookup.layout.penalty_weights() if is_used else []
        self._set_weights(lookup.join(weights) if weights else {})

    def _set_weights(self, by_width: Mapping[int, np.ndarray]) -> None:
        """The first weight is 0, for padding."""
        self._weights = {
            width: backend.Constant(np.pad(own.astype(np.float32), (1, 0))) for width, own in by_width.items()
        }

    def weights_at(self, gather: Gather) -> tuple[Tensor, Tensor]:
        """A vector of weights, and each row's place in it."""
        if gather.width in self._weights:
            weights, places = self._weights[gather.width].on_device(), gather.places + 1
        else:  # without counts, every row weighs 1
            weights, places = ops.arange(2, dtype="float32"), ops.ones((), backend.index_dtype())
        return weights, places if gather.is_item is None else places * ops.cast(gather.is_item, places.dtype)

    def weights_of(self, vocabulary: int) -> np.ndarray | None:
        """A weight for each id, or None where all are 1."""
        weights = self._weights.get(self._lookup.widths[vocabulary])
        start = 1 + self._lookup.offsets[vocabulary]
        return None if weights is None else weights.numpy()[start : start + self._lookup.layout.sizes[vocabulary]]

    def save(self, store: MutableMapping[str, np.ndarray]) -> None:
        for width, weights in self._weights.items():
            store[f"penalty{width}"] = weights.numpy()[1:]

    def load(self, store: Mapping[str, np.ndarray]) -> None:
        keys = {width: f"penalty{width}" for width in self._lookup.table_rows}
        if set(keys.values()) <= set(store.keys()):
            self._set_weights({width: np.array(store[key]) for width, key in keys.items()})
