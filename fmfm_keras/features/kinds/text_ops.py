"""Missing values and lists in a request's text, in TensorFlow ops. `sources.values` reads those of files."""

import re

from fmfm_keras.runtime import tf
from fmfm_keras.sources.values import lists
from fmfm_keras.sources.values.numbers import MISSING
from fmfm_keras.tensor import Tensor

_BARE = r"-?\d+(?:\.\d*)?[eE][-+]?\d+|-?\d+(?:\.\d+)?|[Tt]rue|[Ff]alse"
_ITEM = rf"""(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|({_BARE})\.?|None|null|nan|NaN)\)?[\s,]*"""
_JOINT = "\uffff"  # which is no character, and so is in no item


def is_missing_text(text: Tensor) -> Tensor:
    """Whether each string is empty, or a word such as NA that files have for a missing number or time."""
    return tf.reduce_any(tf.strings.lower(text)[..., None] == tf.constant(MISSING.to_pylist()), -1)


def without_brackets(text: Tensor, separator: str) -> Tensor:
    """Lists as delimited strings. One with an escape or the separator within an item stays in its brackets."""
    text = tf.strings.strip(text)
    in_brackets = tf.strings.regex_full_match(text, lists.BRACKETED)

    def delimited() -> Tensor:
        inner = tf.strings.regex_replace(text, r"^(?:set)?[\[{(]\s*|[\]})]$", "")
        items = tf.strings.regex_replace(tf.strings.regex_replace(inner, _ITEM, rf"\1\2\3{_JOINT}"), f"{_JOINT}$", "")
        is_plain = ~tf.strings.regex_full_match(items, rf"(?s).*(?:\\|{re.escape(separator)}).*")
        joined = tf.strings.regex_replace(items, _JOINT, separator.replace("\\", "\\\\"))
        return tf.where(in_brackets & is_plain, joined, text)

    return tf.cond(tf.reduce_any(in_brackets), delimited, lambda: text)


def is_in_brackets(text: Tensor) -> Tensor:
    return tf.strings.regex_full_match(text, f"{lists.BRACKETED}|(?s:{lists.UNREADABLE})")
