"""Keras callbacks."""

from typing import Any

import keras
import numpy as np

from fmfm_keras import layers
from fmfm_keras.layers.base import KernelLayer
from fmfm_keras.layers.pairs import QuadraticLayer

__all__ = ["Prune"]


class Prune(keras.callbacks.Callback):
    """Prunes field pairs and MLP weights by magnitude while the model trains (Deng et al. 2021).

    It zeroes whole pairs of FwFM, FvFM and FmFM, and whole hidden units of an `MLP`, since scattered zeros
    save no time in a dense product. `fk.export` leaves them out. The sparsity rises along a cubic curve, and
    what was pruned may grow back until the next pruning.

    Args:
        pair_sparsity: The share of the pairs to prune.
        mlp_sparsity: The share of the MLP's weights to prune.
        epochs: By when the sparsity is reached; sooner if the run is shorter.
        every: The steps between two prunings.
    """

    def __init__(
        self, pair_sparsity: float = 0.9, mlp_sparsity: float = 0.8, epochs: float = 4, every: int = 10
    ) -> None:
        super().__init__()
        if not (0 <= pair_sparsity < 1 and 0 <= mlp_sparsity < 1 and epochs > 0 and every >= 1):
            raise ValueError("Prune takes sparsities in [0, 1), and epochs and every above 0.")
        self.pair_sparsity, self.mlp_sparsity, self.epochs, self.every = pair_sparsity, mlp_sparsity, epochs, every

    @property
    def _share(self) -> float:
        """How much of the way is done. It follows from the optimizer's step, so a resumed run agrees."""
        steps = min(self.epochs, 0.75 * self.params["epochs"]) * (self.params.get("steps") or 1000)
        return min(int(self.model.optimizer.iterations) / max(steps, 1), 1)

    @property
    def finished(self) -> bool:
        return self._share == 1

    def on_train_begin(self, logs: Any = None) -> None:
        kinds = self.model.layers
        self._pairs = [layer for layer in kinds if isinstance(layer, QuadraticLayer) and isinstance(layer, KernelLayer)]
        self._mlps = [layer for layer in kinds if isinstance(layer, layers.MLP) and layer.units]
        if not self._pairs and not self._mlps:
            raise ValueError("Prune found nothing to prune. It works on fwfm, fvfm, fmfm and models with an MLP.")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if (batch + 1) % self.every == 0:
            self._prune(self._share)

    def on_test_begin(self, logs: Any = None) -> None:
        self._prune(self._share)

    def on_train_end(self, logs: Any = None) -> None:
        self._prune(1)

    def _prune(self, share: float) -> None:
        ramp = 1 - (1 - share) ** 3
        for layer in self._pairs:
            _prune_pairs(layer, ramp * self.pair_sparsity)
        for mlp in self._mlps:
            _prune_units(mlp, ramp * self.mlp_sparsity)


def _weakest(strengths: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(strengths, kind="stable")[: min(count, len(strengths) - 1)]


def _prune_pairs(layer: Any, sparsity: float) -> None:
    kernel, sizes = layer.kernel.numpy().ravel(), layer.pair_sizes()
    kept = np.ones(len(sizes), bool)
    kept[_weakest(layer.pair_strengths(), int(np.ceil(sparsity * len(sizes) - 1e-9)))] = False
    layer.kernel.assign((kernel * np.repeat(kept, sizes)).reshape(layer.kernel.shape))


def _prune_units(mlp: layers.MLP, sparsity: float) -> None:
    def weights(units: np.ndarray) -> int:
        return np.dot([sum(mlp.dims), *units], [*units, 1])

    widths = np.array(mlp.units)
    choices = (np.maximum(widths * step // widths.max(), 1) for step in range(widths.max(), 0, -1))
    kept = next((units for units in choices if weights(units) <= (1 - sparsity) * weights(widths)), widths * 0 + 1)
    for layer, following, count in zip(mlp.hidden, [*mlp.hidden[1:], mlp.logit], widths - kept):
        into, bias, out = layer.kernel.numpy(), layer.bias.numpy(), following.kernel.numpy()
        weak = _weakest(np.linalg.norm(into, axis=0) * np.linalg.norm(out, axis=1), count)
        into[:, weak], bias[weak], out[weak] = 0, 0, 0
        for variable, values in ((layer.kernel, into), (layer.bias, bias), (following.kernel, out)):
            variable.assign(values)
