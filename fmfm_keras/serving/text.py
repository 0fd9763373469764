"""Numbers and vectors that a request sends as text, since strict JSON has no NaN for a missing one."""

from fmfm_keras.features.kinds.text_ops import is_missing_text
from fmfm_keras.runtime import tf
from fmfm_keras.sources.tensors import to_numbers
from fmfm_keras.tensor import Tensor

_AROUND_NUMBERS = r"""(?:np\.\w+|array|tensor)\(|dtype=[\w.]+|[\[\](){},;|'"]"""


def numbers_in(text: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers, with NaN for the missing ones, and whether each string is neither a number nor missing."""
    text = tf.strings.strip(text)
    numbers = to_numbers(text)
    return numbers, ~tf.math.is_finite(numbers) & ~is_missing_text(text)


def vectors_in(text: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The same for strings of `size` numbers each, in any brackets. The vectors have one more axis than `text`."""
    flat = tf.strings.strip(tf.reshape(text, [-1]))
    items = tf.strings.split(tf.strings.regex_replace(tf.where(is_missing_text(flat), "", flat), _AROUND_NUMBERS, " "))
    numbers, is_no_number = numbers_in(items.to_tensor("", shape=(None, size)))
    lengths = items.row_lengths()
    is_faulty = tf.reduce_any(is_no_number, 1) | ((lengths != 0) & (lengths != size))
    return tf.reshape(numbers, tf.concat([tf.shape(text), [size]], 0)), tf.reshape(is_faulty, tf.shape(text))
