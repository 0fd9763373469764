"""The labels and the weights of a batch, as Keras takes them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.features import FieldEncoder
from fmfm_keras.runtime import tf

type ByLabel = np.ndarray | dict[str, np.ndarray]


def sampling_weights(labels: Mapping[str, np.ndarray], kept_rate: float) -> np.ndarray:
    """How many rows each one stands for. Down-sampling drops rows whose first label is 0."""
    return np.where(next(iter(labels.values())) == 0, 1 / kept_rate, 1.0)


@dataclass(frozen=True)
class Targets:
    """A missing label becomes 0, with a weight of 0.

    Attributes:
        kept_rate: The share of the negative rows in the data. The first label's loss corrects for it by itself.
        uses_keras_names: Whether the dicts have the schema's `keras_names` as keys, in place of the labels' own.
        has_joint_losses: Whether a label with `entire_space` is 0, and not missing, where a condition of it is 0.
    """

    encoder: FieldEncoder
    kept_rate: float = 1.0
    uses_keras_names: bool = False
    has_joint_losses: bool = False

    @property
    def _keys(self) -> list[str]:
        schema = self.encoder.schema
        return list(schema.keras_names.values() if self.uses_keras_names else schema.labels)

    @property
    def needs_weights(self) -> bool:
        schema = self.encoder.schema
        return bool(schema.weight) or any(label.has_gaps for label in schema.targets)

    @property
    def _weighs_each_label(self) -> bool:
        labels = self.encoder.schema.targets
        return len(labels) > 1 and (self.kept_rate != 1 or any(label.has_gaps for label in labels))

    def of(self, table: pa.RecordBatch, factors: np.ndarray | float = 1.0) -> tuple[ByLabel, ByLabel]:
        """`(batch, 1)` labels and `(batch,)` weights, which `factors` multiply. Each is a dict if it needs to be."""
        schema = self.encoder.schema
        values = encoded.labels_of(table, schema)
        for *conditions, name in schema.entire_space_chains if self.has_joint_losses else ():
            values[name] = np.where(np.any([values[own] == 0 for own in conditions], axis=0), 0, values[name])
        row_weights = encoded.weights_of(table) / np.float32(self.encoder.totals.mean_weight)  # the penalty expects 1
        labels, weights = {}, {}
        for number, (name, own) in enumerate(zip(self._keys, values.values())):
            labels[name], weights[name] = own[:, None], row_weights * factors
            if schema.targets[number].has_gaps:
                labels[name], weights[name] = np.nan_to_num(labels[name]), weights[name] * ~np.isnan(own)
            if number and self.kept_rate != 1:
                weights[name] = weights[name] * sampling_weights(values, self.kept_rate).astype(np.float32)
        first = self._keys[0]
        return (
            labels[first] if isinstance(schema.label, str) else labels,
            weights if self._weighs_each_label else weights[first],
        )

    def specs(self) -> tuple[object, object]:
        schema, label, weight = self.encoder.schema, tf.TensorSpec((None, 1)), tf.TensorSpec((None,))
        return (
            label if isinstance(schema.label, str) else dict.fromkeys(self._keys, label),
            dict.fromkeys(self._keys, weight) if self._weighs_each_label else weight,
        )
