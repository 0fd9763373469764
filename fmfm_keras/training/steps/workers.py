"""The kernels' training step, on several workers with CPUs."""

from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras.core.layout import Features
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor
from fmfm_keras.training.config import Config
from fmfm_keras.training.identity import digest_of_weights
from fmfm_keras.training.steps.kernel import KernelStepper
from fmfm_keras.workers import lost_workers_named


class WorkerStepper(KernelStepper):
    """Every worker has the whole batch, and runs its share of the examples through its own copy of the model.

    The workers then add up the gradients of the dense weights and exchange those of the gathered rows. Each takes the
    same step on its copy, which is the step that one worker would take alone. The rows' gradients are most of the
    traffic, so they travel as bfloat16.
    """

    def __init__(self, model: keras.Model, layers: Sequence[TableLayer], batch_size: int, config: Config) -> None:
        self._workers = workers = config.distribution.workers
        if not workers.agrees_on(digest_of_weights(model)):
            raise ValueError("The workers begin with different weights. Give them the same arguments and warm_start.")
        size = -(-batch_size // workers.count)
        own_rows = slice(workers.index * size, (workers.index + 1) * size)
        super().__init__(model, layers, size * workers.count, config.seed, config.sampling.in_training, own_rows)
        self._sizes = [int(np.prod(weight.shape)) for weight in self._others]
        self._exchange = tf.function(self._exchange_and_step, autograph=False)  # traced for each length of a history

    def _dense_half(self, features: Features, rows: list[Tensor], *targets: Tensor) -> list[Tensor]:
        """The dense gradients and the loss in one vector; then the rows' gradients."""
        labels, weights = keras.tree.pack_sequence_as(self._target_specs, [part[self._own_rows] for part in targets])
        share = 1 / self._workers.count
        _, loss, of_rows, of_others = self._gradients(features, rows, labels, weights, share)
        dense = [tf.zeros(weight.shape) if own is None else own for own, weight in zip(of_others, self._others)]
        return [tf.concat([tf.reshape(part, [-1]) for part in (*dense, loss)], 0), *map(_packed, of_rows)]

    def _of_whole_batch(self, results: list[Tensor]) -> list[Tensor]:
        with lost_workers_named():
            return self._exchange(*results)

    def _exchange_and_step(self, dense: Tensor, *of_rows: Tensor) -> list[Tensor]:
        *pieces, loss = tf.split(self._workers.sum_of(dense), [*self._sizes, 1])
        size = self._step_on_others([tf.reshape(piece, weight.shape) for piece, weight in zip(pieces, self._others)])
        return [tf.stack([size, loss[0]]), *(_unpacked(self._workers.rows_of(own)) for own in of_rows)]


def _packed(gradient: Tensor) -> Tensor:
    """The collective ops take no bfloat16 on a CPU, so its bits pass as those of a float16."""
    return tf.bitcast(tf.cast(gradient, tf.bfloat16), tf.float16)


def _unpacked(bits: Tensor) -> Tensor:
    return tf.cast(tf.bitcast(bits, tf.bfloat16), tf.float32)
