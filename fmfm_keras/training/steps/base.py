"""`Stepper`: what the loop asks of each way to take a training step."""

from typing import Any

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras import allocator
from fmfm_keras.core.walk import walk
from fmfm_keras.data.targets import Targets
from fmfm_keras.features import encoder_of
from fmfm_keras.layers.table_layer import TableLayer


class Stepper:
    """Takes the steps of a compiled model, on batches of `batch_size` rows that kept `kept_rate` of the negatives."""

    is_on_kernels = False

    def __init__(self, model: keras.Model, batch_size: int, kept_rate: float) -> None:
        allocator.keep_freed_memory()
        self.model, self.encoder, self.batch_size = model, encoder_of(model), batch_size
        uses_keras_names = isinstance(model.output, dict) and set(model.output) != set(self.encoder.schema.labels)
        self._penalty_factor = 1.0
        self.targets = Targets(self.encoder, kept_rate, uses_keras_names, bool(getattr(model, "joint_losses", ())))

    @property
    def variables(self) -> list[keras.Variable]:
        """What a checkpoint holds: the weights, the random generators' states and the optimizer's."""
        return [
            *(variable for layer in self.model.layers for variable in layer.variables),
            *self.model.optimizer.variables,
        ]

    def prepare(self, table: pa.RecordBatch) -> Any:
        """What `step` takes. It may run on another thread, some steps ahead."""
        raise NotImplementedError

    def step(self, prepared: Any) -> dict[str, float]:
        """Returns the epoch's mean loss so far, and any metrics of the model."""
        raise NotImplementedError

    def set_penalty_factor(self, factor: float) -> None:
        """Multiplies the `l2` of the model's tables."""
        if factor != self._penalty_factor:
            self._penalty_factor = factor
            for layer in walk(self.model, TableLayer):
                layer.penalty.factor.assign(factor)

    def set_learning_rate(self, rate: float) -> None:
        """Between two steps. After `release`, the optimizer's own may be set too."""
        self.model.optimizer.learning_rate = rate

    def begin_epoch(self) -> None:
        self.model.reset_metrics()

    def release(self) -> None:
        """Called before anything else reads or changes the model's variables."""

    def _filled(self, table: pa.RecordBatch) -> tuple[pa.RecordBatch, list[np.ndarray]]:
        """The batch, and its labels and weights in a flat list.

        A short batch is filled up with rows of weight 0, so that there is one shape and the mean loss is that of the
        real rows.
        """
        rows = len(table)
        if rows == self.batch_size:
            return table, keras.tree.flatten(self.targets.of(table))
        table = table.take(np.arange(self.batch_size) % rows)
        factors = np.where(np.arange(self.batch_size) < rows, self.batch_size / rows, 0).astype(np.float32)
        return table, keras.tree.flatten(self.targets.of(table, factors))
