"""Lists in brackets as delimited strings, in TensorFlow ops. `sources.lists` does the same for files."""

import re

from fmfm_keras.runtime import tf
from fmfm_keras.sources.values import lists
from fmfm_keras.tensor import Tensor

_BARE = r"-?\d+(?:\.\d*)?[eE][-+]?\d+|-?\d+(?:\.\d+)?|[Tt]rue|[Ff]alse"
_ITEM = rf"""(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|({_BARE})\.?|None|null|nan|NaN)\)?[\s,]*"""
_JOINT = "\uffff"  # which is no character, and so is in no item


def without_brackets(text: Tensor, separator: str) -> Tensor:
    """A list with an escape or the separator within an item stays in its brackets."""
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
