"""A training step as one TensorFlow graph, where the kernels cannot serve: on a GPU, say, or on several devices."""

import keras
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.data.pipeline import feature_spec
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor
from fmfm_keras.training.steps.base import Stepper
from fmfm_keras.workers import local_replicas, lost_workers_named


class PlainStepper(Stepper):
    """Every worker has the same batch, and each replica takes its share of the rows."""

    def __init__(
        self, model: keras.Model, strategy: tf.distribute.Strategy, batch_size: int, kept_rate: float = 1.0
    ) -> None:
        self._rows_per_replica = -(-batch_size // strategy.num_replicas_in_sync)
        super().__init__(model, self._rows_per_replica * strategy.num_replicas_in_sync, kept_rate)
        self._strategy, self._replicas = strategy, local_replicas(strategy)
        specs = [(feature_spec(self.encoder.layout), *self.targets.specs())] * len(self._replicas)

        def step(*flat: Tensor) -> dict[str, Tensor]:
            shares = iter(keras.tree.pack_sequence_as(specs, flat))
            data = strategy.experimental_distribute_values_from_function(lambda _: next(shares))
            logs = strategy.run(tf.autograph.experimental.do_not_convert(model.train_step), args=(data,))
            return {name: strategy.reduce("MEAN", value, axis=None) for name, value in logs.items()}

        signature = [tf.TensorSpec((self._rows_per_replica, *s.shape[1:]), s.dtype) for s in keras.tree.flatten(specs)]
        self._step = tf.function(step, autograph=False).get_concrete_function(*signature)

    def prepare(self, table: pa.RecordBatch) -> list[Tensor]:
        table, targets = self._filled(table)
        arrays = keras.tree.flatten(encoded.features_of(table, self.encoder.layout))
        shares = [
            slice(replica * self._rows_per_replica, (replica + 1) * self._rows_per_replica)
            for replica in self._replicas
        ]
        return [tf.convert_to_tensor(array[share]) for share in shares for array in (*arrays, *targets)]

    def step(self, prepared: list[Tensor]) -> dict[str, float]:
        with lost_workers_named():
            logs = self._step(*prepared)
            return {name: float(value) for name, value in logs.items()}
