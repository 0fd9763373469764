"""What the TensorFlow ops that read a request's text share."""

from fmfm_keras.runtime import tf
from fmfm_keras.sources.values.numbers import MISSING
from fmfm_keras.tensor import Tensor


def is_missing_text(text: Tensor) -> Tensor:
    """Whether each string is empty, or a word such as NA that files have for a missing number or time."""
    return tf.reduce_any(tf.strings.lower(text)[..., None] == tf.constant(MISSING.to_pylist()), -1)
