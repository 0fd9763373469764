"""Metrics for Keras's `compile`."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from fmfm_keras.layers.base import Tensor, register

__all__ = ["AUC"]

_LOGIT_RANGE = 16.0


@register
class AUC(keras.metrics.Metric):
    """The area under the ROC curve, from a histogram that is even in the logit.

    Keras's AUC spaces its thresholds evenly in probability, so at a click rate of 0.1% all rows share a bin.

    Args:
        bins: Between the logits -16 and 16.
        from_logits: Whether the model gives logits in place of probabilities.
    """

    def __init__(self, bins: int = 8192, from_logits: bool = False, name: str = "auc", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.bins, self.from_logits = bins, from_logits
        self._direction = "up"
        # float32 stops counting at 17 million rows a bin
        self.histogram = self.add_variable((2 * bins,), "zeros", dtype="float64", name="histogram")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        labels, scores = (ops.reshape(ops.cast(part, "float32"), (-1,)) for part in (y_true, y_pred))
        logits = scores if self.from_logits else ops.log(scores) - ops.log1p(-scores)
        places = ops.clip((logits / _LOGIT_RANGE + 1) * (self.bins / 2), 0, self.bins - 1)
        places = ops.cast(ops.nan_to_num(places), "int32") + self.bins * ops.cast(labels > 0.5, "int32")
        weights = ops.ones_like(labels, "float64")
        if sample_weight is not None:
            weights *= ops.reshape(ops.cast(sample_weight, "float64"), (-1,))
        self.histogram.assign_add(tf.math.unsorted_segment_sum(weights, places, 2 * self.bins))

    def result(self) -> Tensor:
        negatives, positives = tf.split(tf.convert_to_tensor(self.histogram), 2)
        below = tf.cumsum(negatives) - negatives / 2
        pairs = tf.reduce_sum(negatives) * tf.reduce_sum(positives)
        return tf.cast(tf.math.divide_no_nan(tf.reduce_sum(positives * below), pairs), self.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"bins": self.bins, "from_logits": self.from_logits}
