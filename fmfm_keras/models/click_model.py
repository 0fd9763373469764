"""`ClickModel`: the functional model that the builders return."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fmfm_keras.core.protocol import register
from fmfm_keras.core.walk import walk
from fmfm_keras.storing import replacing


@register
class ClickModel(keras.Model):
    """A plain functional Keras model, but for three safeguards.

    Saving replaces a file only once the new one is whole. Weights that are refused leave the model as it was. And
    Keras's `fit`, `evaluate` and `predict` refuse raw columns, whose numbers they would take for ids.

    Attributes:
        is_pruned_in_training: Whether `fk.train` adds the callback `Prune`.
        joint_losses: Chains of outputs, whose product stands for the last one in its loss. `fk.train` sets it.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_pruned_in_training = False
        self.joint_losses: Sequence[tuple[str, ...]] = ()

    @classmethod
    def like(cls, model: keras.Model, inputs: Any, outputs: Any) -> ClickModel:
        """A model between these tensors, with the name and the options of `model`."""
        new = cls(inputs, outputs, name=model.name)
        new.is_pruned_in_training = getattr(model, "is_pruned_in_training", False)
        return new

    def save(
        self, filepath: str | os.PathLike[str], overwrite: bool = True, zipped: bool | None = None, **kwargs: Any
    ) -> None:
        if zipped is False or not _is_replaced(filepath, overwrite):
            return super().save(filepath, overwrite, zipped, **kwargs)
        with replacing(filepath) as partial:
            super().save(partial, zipped=zipped, **kwargs)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        if kwargs.get("max_shard_size") or not _is_replaced(filepath, overwrite):
            return super().save_weights(filepath, overwrite, **kwargs)
        with replacing(filepath) as partial:
            super().save_weights(partial, **kwargs)

    def load_weights(self, filepath: str | os.PathLike[str], skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Keras loads every layer that it can, and raises only afterwards."""
        before: list[tuple[keras.layers.Layer, dict[str, np.ndarray]]] = []
        optimizer = getattr(self, "optimizer", None)
        for part in [*walk(self), *([optimizer] if optimizer and optimizer.built else [])]:
            before.append((part, {}))
            part.save_own_variables(before[-1][1])
        before = [(part, keras.tree.map_structure(keras.ops.convert_to_numpy, store)) for part, store in before]
        try:
            super().load_weights(filepath, skip_mismatch, **kwargs)
        except BaseException:
            for part, store in before:
                part.load_own_variables(store)
            raise

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        if self.joint_losses:
            y_pred = y_pred | {chain[-1]: math.prod(y_pred[key] for key in chain) for chain in self.joint_losses}
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        self._refuse_raw_columns(x, "fk.train(source, model=model)")
        if hasattr(x, "element_spec") and not args:  # Keras would warn that it cannot shuffle a dataset
            kwargs.setdefault("shuffle", False)
        return super().fit(x, *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._refuse_raw_columns(x, "fk.evaluate(model, source)")
        return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._refuse_raw_columns(x, "fk.predict(model, source)")
        return super().predict(x, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        self._refuse_raw_columns(x, "fk.predict(model, source)")
        return super().predict_on_batch(x)

    def _refuse_raw_columns(self, x: object, way_out: str) -> None:
        features = getattr(x, "element_spec", x)  # of a tf.data.Dataset
        if features is not x and isinstance(features, tuple):
            features = features[0]
        if isinstance(features, Mapping):
            is_raw = not set(self.input) <= set(features)
        else:  # anything but a stream of batches, which cannot be looked into
            is_raw = isinstance(features, str | os.PathLike | list) or hasattr(features, "shape")
        if is_raw and isinstance(self.input, Mapping):
            raise TypeError(
                f"Keras's own methods take the encoded features {list(self.input)}, as fk.dataset(source, encoder) "
                f"gives them. For raw columns, call {way_out}."
            )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"is_pruned_in_training": self.is_pruned_in_training}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: dict[str, Any] | None = None) -> ClickModel:
        rest = dict(config)
        is_pruned_in_training = rest.pop("is_pruned_in_training")
        model = super().from_config(rest, custom_objects)
        model.is_pruned_in_training = is_pruned_in_training
        return model


def _is_replaced(filepath: object, overwrite: bool) -> bool:
    """Whether this is a local file that may be written over. The rest is left to Keras."""
    if not isinstance(filepath, str | os.PathLike) or "://" in os.fspath(filepath):
        return False
    return Path(filepath).parent.is_dir() and (overwrite or not Path(filepath).exists())
