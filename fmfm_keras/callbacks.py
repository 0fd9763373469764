"""Keras callbacks."""

from collections.abc import Mapping

import keras

from fmfm_keras.core.walk import walk
from fmfm_keras.layers.base import BaseLayer

type Logs = Mapping[str, float] | None

__all__ = ["Prune"]


class Prune(keras.callbacks.Callback):
    """Prunes field pairs and MLP weights by magnitude while the model trains (Deng et al. 2021).

    It zeroes whole pairs of FwFM, FvFM and FmFM, and whole hidden units of an `MLP`, since scattered zeros
    save no time in a dense product. `fk.export` leaves them out. The sparsity rises along a cubic curve, and
    what was pruned may grow back until the next pruning.

    Args:
        pair_sparsity: The share of the pairs to prune.
        mlp_sparsity: The share of the MLP's weights to prune.
        epochs: By when the sparsity is reached; sooner if the run is shorter. With 0, from the first step on.
        every: The steps between two prunings.
    """

    def __init__(
        self, pair_sparsity: float = 0.9, mlp_sparsity: float = 0.8, epochs: float = 4, every: int = 10
    ) -> None:
        super().__init__()
        if not (0 <= pair_sparsity < 1 and 0 <= mlp_sparsity < 1 and epochs >= 0 and every >= 1):
            raise ValueError("Prune takes sparsities in [0, 1), epochs from 0 on, and every from 1 on.")
        self.pair_sparsity, self.mlp_sparsity, self.epochs, self.every = pair_sparsity, mlp_sparsity, epochs, every

    @property
    def _share(self) -> float:
        """How much of the way is done. It follows from the optimizer's step, so a resumed run agrees."""
        steps = min(self.epochs, 0.75 * self.params["epochs"]) * (self.params.get("steps") or 1000)
        return min(int(keras.ops.convert_to_numpy(self.model.optimizer.iterations)) / max(steps, 1), 1)

    @property
    def finished(self) -> bool:
        return self._share == 1

    def on_train_begin(self, logs: Logs = None) -> None:
        if not any(layer.sparsity() for layer in walk(self.model, BaseLayer)):
            raise ValueError("Prune found nothing to prune. It works on fwfm, fvfm, fmfm and models with an MLP.")

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if (batch + 1) % self.every == 0:
            self._prune(self._share)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._prune(self._share)

    def on_train_end(self, logs: Logs = None) -> None:
        self._prune(1)

    def _prune(self, share: float) -> None:
        ramp = 1 - (1 - share) ** 3
        for layer in walk(self.model, BaseLayer):
            layer.prune({"pairs": ramp * self.pair_sparsity, "mlp": ramp * self.mlp_sparsity})

    def get_config(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("pair_sparsity", "mlp_sparsity", "epochs", "every")}
