"""One training step, on one device or on all the replicas of a strategy."""

from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.data.pipeline import example_of, example_spec
from fmfm_keras.features import encoder_of


class Stepper:
    """Every worker makes the same batches from the seed and the step, and each replica takes its share of rows.

    So each row is seen once an epoch, whatever the sizes of the files, and no worker runs out before another.
    A short batch is filled up with rows of weight 0, so that there is one shape to compile for.
    """

    def __init__(self, model: keras.Model, strategy: tf.distribute.Strategy, batch_size: int) -> None:
        self._encoder, self._strategy = encoder_of(model), strategy
        self._mean_weight = np.float32(self._encoder.totals.weight / self._encoder.totals.rows)
        self._each = -(-batch_size // strategy.num_replicas_in_sync)
        self._replicas: list[int] = []  # the numbers of this worker's

        def note(context: Any) -> int:
            self._replicas.append(int(context.replica_id_in_sync_group))
            return 0

        strategy.experimental_distribute_values_from_function(note)
        spec = example_spec(self._encoder)

        def step(*flat: Any) -> dict[str, Any]:
            shares = iter(keras.tree.pack_sequence_as([spec] * len(self._replicas), flat))
            data = strategy.experimental_distribute_values_from_function(lambda _: next(shares))
            logs = strategy.run(tf.autograph.experimental.do_not_convert(model.train_step), args=(data,))
            return {name: strategy.reduce("MEAN", value, axis=None) for name, value in logs.items()}

        specs = keras.tree.flatten([spec] * len(self._replicas))
        signature = [tf.TensorSpec((self._each, *part.shape[1:]), part.dtype) for part in specs]
        # A user's own layers may rely on AutoGraph, which takes as long as the tracing itself.
        foreign = any(not type(layer).__module__.startswith(("keras", "fmfm_keras")) for layer in model.layers)
        self._step = tf.function(step, autograph=foreign).get_concrete_function(*signature)

    @property
    def is_chief(self) -> bool:
        return 0 in self._replicas

    def prepare(self, table: pa.RecordBatch) -> list[tf.Tensor]:
        features, labels, weights = example_of(table, self._encoder)
        arrays = keras.tree.flatten((features, labels))
        weights = weights / self._mean_weight  # the penalty is set for a mean weight of 1
        if (size := self._each * self._strategy.num_replicas_in_sync) > len(table):
            arrays = [array[np.arange(size) % len(table)] for array in arrays]
            # so that the mean loss is that of the real rows
            weights = np.pad(weights * np.float32(size / len(table)), (0, size - len(table)))
        shares = [slice(replica * self._each, (replica + 1) * self._each) for replica in self._replicas]
        return [tf.convert_to_tensor(array[share]) for share in shares for array in (*arrays, weights)]

    def __call__(self, prepared: list[tf.Tensor]) -> dict[str, float]:
        return {name: float(value) for name, value in self._step(*prepared).items()}

    def agree(self, number: int) -> bool:
        """Whether all workers hold the same `number`."""
        if self._strategy.num_replicas_in_sync == 1:
            return True
        values = self._strategy.experimental_distribute_values_from_function(lambda _: tf.constant([number], tf.int64))
        return bool(np.all(self._strategy.gather(values, axis=0).numpy() == number))
