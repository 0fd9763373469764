"""In a warm start, each token moves only as far as today's rows are a share of all that it has been seen in."""

from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.core.protocol import Growth
from fmfm_keras.core.walk import walk
from fmfm_keras.features import FieldEncoder, encoder_of
from fmfm_keras.kernels.memory import values_of
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.training.snapshots import mix
from fmfm_keras.training.warm_start import growth_between


class TokenDamping:
    """Adam takes steps of one size on a film with a thousand ratings and on a new user.

    Left so, the film would forget its past in a day, and would take on the tastes of today's users. So after some steps
    its embedding becomes the mean of what it was and what it is, weighted by its earlier counts and today's.

    Args:
        old_encoder: That of the model which the run starts from, if there is one.
        strength: From 0 to 1. It multiplies the weight of the earlier embedding, and is 0 outside a warm start.
    """

    def __init__(self, model: keras.Model, old_encoder: FieldEncoder | None, strength: float) -> None:
        self._old_shares: dict[int, np.ndarray] = {}  # of each row, by the table's `id`
        if strength:
            assert old_encoder is not None
            growth = growth_between(old_encoder, encoder_of(model))
            by_vocabulary = [strength * shares for shares in _old_shares(growth)]
            for layer in walk(model, TableLayer):
                if layer.layout.sizes == growth.new.sizes:
                    self._old_shares |= dict(zip(map(id, layer.tables), layer.lookup.join(by_vocabulary).values()))

    def pull_back(self, weights: Sequence[keras.Variable], earlier: Sequence[np.ndarray]) -> None:
        """`earlier` has a copy of each of the `weights`, or is empty."""
        for weight, snapshot in zip(weights, earlier):
            if id(weight) in self._old_shares:
                with values_of(weight, writes=True) as values:
                    mix(values, values, snapshot, self._old_shares[id(weight)][:, None])


def _old_shares(growth: Growth) -> list[np.ndarray]:
    """For each vocabulary, the share of each id's faded count that is from earlier runs."""
    assert growth.old.counts and growth.new.counts
    shares = [np.zeros(size, np.float32) for size in growth.new.sizes]  # an added field's stay 0
    for share, old_ids, old_counts, counts in zip(shares, growth.old_ids, growth.old.counts, growth.new.counts):
        is_new_token = (old_ids == 0) & (np.arange(len(old_ids)) > 0)
        faded = defaults.COUNT_DECAY * np.where(is_new_token, 0, old_counts[old_ids])
        np.divide(np.minimum(faded, counts), counts, out=share, where=counts > 0)
    return shares
