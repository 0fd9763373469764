"""The kernels' training step, on several workers with CPUs.

Every worker has the whole batch, and runs its share of the examples through its own copy of the model. The workers then
add up the gradients of the dense weights and exchange those of the gathered rows. Each takes the same step on its copy,
which is the step that one worker would take alone. The rows' gradients are most of the traffic, so they travel as
bfloat16.
"""

from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras.core.layout import Features
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.structure import Structure
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor
from fmfm_keras.training.config import Config
from fmfm_keras.training.identity import digest_of_weights
from fmfm_keras.training.steps.engine import EngineStepper
from fmfm_keras.training.steps.kernel import KernelStepper
from fmfm_keras.workers import WorkerGroup, lost_workers_named


class WorkerStepper(KernelStepper):
    def __init__(self, model: keras.Model, layers: Sequence[TableLayer], batch_size: int, config: Config) -> None:
        self._workers = config.distribution.workers
        batch_size, own_rows = _divided(model, batch_size, self._workers)
        super().__init__(model, layers, batch_size, config.seed, config.sampling.in_training, own_rows)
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


class EngineWorkerStepper(EngineStepper):
    def __init__(self, model: keras.Model, parts: Structure, batch_size: int, config: Config) -> None:
        workers = config.distribution.workers
        batch_size, own_rows = _divided(model, batch_size, workers)
        super().__init__(model, parts, batch_size, config.seed, config.sampling.in_training)
        self._own_rows = own_rows

        def exchange(dense: Tensor, of_rows: Tensor) -> tuple[Tensor, Tensor]:
            return workers.sum_of(dense), _unpacked(workers.rows_of(_packed(of_rows)))

        self._exchange = tf.function(exchange, autograph=False)

    def _of_whole_batch(self, loss: float) -> tuple[float, np.ndarray | None]:
        dense = np.append(self._engine.dense_gradient(self._own_rows), np.float32(loss))
        of_rows = self._engine.buffers.rows[:, : self._engine.description.width + 1]
        with lost_workers_named():
            dense, of_rows[:] = map(np.asarray, self._exchange(dense, of_rows[self._own_rows]))
        return float(dense[-1]), dense[:-1]


def _divided(model: keras.Model, batch_size: int, workers: WorkerGroup) -> tuple[int, slice]:
    """A batch size that the workers can share equally, and this one's examples."""
    if not workers.agrees_on(digest_of_weights(model)):
        raise ValueError("The workers begin with different weights. Give them the same arguments and warm_start.")
    size = -(-batch_size // workers.count)
    return size * workers.count, slice(workers.index * size, (workers.index + 1) * size)


def _packed(gradient: Tensor) -> Tensor:
    """The collective ops take no bfloat16 on a CPU, so its bits pass as those of a float16."""
    return tf.bitcast(tf.cast(gradient, tf.bfloat16), tf.float16)


def _unpacked(bits: Tensor) -> Tensor:
    return tf.cast(tf.bitcast(bits, tf.bfloat16), tf.float32)
