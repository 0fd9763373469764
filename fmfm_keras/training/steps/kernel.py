"""A training step in two halves: compiled kernels for the tables, and the model's own layers for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.core.layout import Features
from fmfm_keras.features import input_layer_of
from fmfm_keras.kernels import compiled
from fmfm_keras.kernels.dense import DenseGraph, outputs_from_rows
from fmfm_keras.kernels.descriptions import Adam
from fmfm_keras.kernels.gathered import GatheredRows
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.tables import TableReads
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.wiring import Outputs
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor
from fmfm_keras.training.steps.base import Stepper


class NotSeparable(Exception):
    """The model uses a table besides the rows that the kernels gather, or does not use those."""


@dataclass(frozen=True)
class PreparedBatch:
    items: Items
    targets: list[np.ndarray]  # each label, then the weights


class KernelStepperBase(Stepper):
    """What the steppers share whose kernels work in the memory of the model's variables.

    A step's random draws follow from the seed and the optimizer's count of steps, so a resumed run repeats them.
    """

    is_on_kernels = True

    def __init__(self, model: keras.Model, batch_size: int, seed: int, kept_rate: float) -> None:
        super().__init__(model, batch_size, kept_rate)
        self._seed, self._unknown_rate = seed, input_layer_of(model).unknown_rate
        self._steps_taken: int | None = None  # None while a callback or a checkpoint may change the optimizer
        self._epoch_steps, self._epoch_loss = 0, 0.0

    def prepare(self, table: pa.RecordBatch) -> PreparedBatch:
        table, targets = self._filled(table)
        return PreparedBatch(Items.of(table, self.encoder.layout), targets)

    @property
    def steps_taken(self) -> int:
        if self._steps_taken is None:
            self._steps_taken = int(self.model.optimizer.iterations.numpy())
        return self._steps_taken

    def step(self, prepared: PreparedBatch) -> dict[str, float]:
        items, seed = prepared.items, hash((self._seed, self.steps_taken)) >> 2
        if self._unknown_rate:
            compiled().hide_ids(items.ids, items.values, items.singles, self._unknown_rate, seed)
        logs = self._step(prepared, seed)
        self._steps_taken = self.steps_taken + 1
        self._epoch_steps += 1
        self._epoch_loss += logs["loss"]
        return logs | {"loss": self._epoch_loss / self._epoch_steps}

    def _step(self, prepared: PreparedBatch, seed: int) -> dict[str, float]:
        """Returns this step's loss, and any metrics."""
        raise NotImplementedError

    def _adam(self, size: float, beta_1: float) -> Adam:
        return Adam(float(size), float(beta_1), float(self.model.optimizer.beta_2), float(self.model.optimizer.epsilon))

    def begin_epoch(self) -> None:
        super().begin_epoch()
        self._epoch_steps, self._epoch_loss = 0, 0.0

    def release(self) -> None:
        self._steps_taken = None


class KernelStepper(KernelStepperBase):
    """Takes the step that `PlainStepper` takes with `LazyAdam`, apart from the random draws.

    Args:
        layers: The tables that the kernels serve, if any. Others stay in the graph.
        own_rows: The examples of each batch that this worker runs through the model.

    Raises:
        NotSeparable: If it turns out that the kernels cannot serve them.
    """

    def __init__(
        self,
        model: keras.Model,
        layers: Sequence[TableLayer],
        batch_size: int,
        seed: int,
        kept_rate: float = 1.0,
        own_rows: slice | None = None,
    ) -> None:
        super().__init__(model, batch_size, seed, kept_rate)
        tables = [table for layer in layers for table in layer.tables]
        moments = [model.optimizer.moments_of(table) for table in tables]
        self._tables = TableReads(layers, moments, seed)
        self._rows = GatheredRows(self._tables)
        self._own_rows = own_rows
        self._others = [weight for weight in model.trainable_weights if not any(weight is table for table in tables)]
        self._target_specs = self.targets.specs()
        specs = [tf.TensorSpec((batch_size, *spec.shape[1:])) for spec in keras.tree.flatten(self._target_specs)]
        self._metric_names: list[str] = []
        self._graph = DenseGraph(model, layers, self._dense_half, batch_size, specs, own_rows)

    def _dense_half(self, features: Features, rows: list[Tensor], *targets: Tensor) -> list[Tensor]:
        """Update the dense weights. Return Adam's step size, the loss and the metrics; then the rows' gradients."""
        labels, weights = keras.tree.pack_sequence_as(self._target_specs, targets)
        outputs, loss, of_rows, of_others = self._gradients(features, rows, labels, weights)
        size = self._step_on_others(of_others)
        metrics: dict[str, Any] = self.model.compute_metrics(features, labels, outputs, weights)
        self._metric_names = [name for name in metrics if name != "loss"]
        numbers = [size, loss, *(metrics[name] for name in self._metric_names)]
        return [tf.stack([tf.cast(number, tf.float32) for number in numbers]), *of_rows]

    def _gradients(
        self, features: Features, rows: list[Tensor], labels: Outputs, weights: Outputs, share: float = 1.0
    ) -> tuple[Outputs, Tensor, list[Tensor], list[Tensor | None]]:
        """The outputs, a `share` of the loss, and its gradients in the gathered rows and in the other weights."""
        with tf.GradientTape() as tape:
            tape.watch(rows)
            outputs = outputs_from_rows(self.model, self._tables.layers, features, rows, training=True)
            loss = share * self.model.compute_loss(features, labels, outputs, weights, training=True)
        of_rows, of_others, of_tables = tape.gradient(loss, [rows, self._others, self._tables.tables])
        if any(gradient is None for gradient in of_rows) or any(gradient is not None for gradient in of_tables):
            raise NotSeparable
        return outputs, loss, list(map(tf.convert_to_tensor, of_rows)), of_others

    def _step_on_others(self, gradients: list[Tensor | None]) -> Tensor:
        """Returns the step size for the tables."""
        optimizer = self.model.optimizer
        size = optimizer.step_size(optimizer.learning_rate, "float32", optimizer.table_beta_1)
        with tf.control_dependencies([size]):
            if any(gradient is not None for gradient in gradients):
                optimizer.apply(gradients, self._others)
            else:
                optimizer.iterations.assign_add(1)
        return size

    def _step(self, prepared: PreparedBatch, seed: int) -> dict[str, float]:
        rows = self._rows.gather(prepared.items, seed, self._own_rows)
        results = self._graph(prepared.items, rows, *map(tf.constant, prepared.targets))
        numbers, *gradients = self._of_whole_batch(results)
        size, loss, *metrics = np.asarray(numbers).tolist()
        penalty = self._rows.update(
            gradients, self._adam(size, self.model.optimizer.table_beta_1), self._penalty_factor
        )
        return dict(zip(self._metric_names, metrics)) | {"loss": loss + penalty}

    def release(self) -> None:
        super().release()
        self._tables.memory.close()

    def _of_whole_batch(self, results: list[Tensor]) -> list[Tensor]:
        """From what the graph gave for the worker's own rows."""
        return results
