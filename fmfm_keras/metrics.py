"""Metrics for Keras's `compile`."""

from typing import Any

import keras
from keras import ops

from fmfm_keras.core.backend import index_dtype
from fmfm_keras.core.protocol import register
from fmfm_keras.tensor import Tensor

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
        # float32 stops counting at 17 million, and not every device has float64. So what each sum loses to
        # rounding is kept, and added to the next (Kahan's summation).
        self.histogram = self.add_variable((2 * bins,), "zeros", dtype="float32", name="histogram")
        self.remainder = self.add_variable((2 * bins,), "zeros", dtype="float32", name="remainder")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        labels, scores = (ops.reshape(ops.cast(part, "float32"), (-1,)) for part in (y_true, y_pred))
        logits = scores if self.from_logits else ops.log(scores) - ops.log1p(-scores)
        places = ops.clip((logits / _LOGIT_RANGE + 1) * (self.bins / 2), 0, self.bins - 1)
        places = ops.cast(ops.nan_to_num(places), index_dtype()) + self.bins * ops.cast(labels > 0.5, index_dtype())
        weights = ops.ones_like(labels)
        if sample_weight is not None:
            weights *= ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        before = ops.convert_to_tensor(self.histogram) + 0  # a copy, since PyTorch assigns in place
        added = ops.segment_sum(weights, places, 2 * self.bins) + self.remainder
        after = before + added
        self.remainder.assign(added - (after - before))
        self.histogram.assign(after)

    def result(self) -> Tensor:
        counts = ops.add(self.histogram, self.remainder)
        negatives, positives = (
            ops.divide_no_nan(part, ops.sum(part)) for part in (counts[: self.bins], counts[self.bins :])
        )
        return ops.cast(ops.sum(positives * (ops.cumsum(negatives) - negatives / 2)), self.dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"bins": self.bins, "from_logits": self.from_logits}
