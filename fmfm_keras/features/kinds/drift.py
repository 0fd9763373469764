"""Signs that a column is not written as it was in training. New users alone are no such sign."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.kinds.misreading import share_of_text
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources.values.cells import matching

FEWEST_VALUES = 20
NEARLY_ALL = 0.9
COMPARED_TOKENS = 20_000

_FIXED_SET = 10  # a vocabulary of so few tokens is taken to hold all that there are
_FIXED_SET_OF_WORDS = 300


def missing_drift(name: str, is_missing: np.ndarray, count_in_training: float, vocabulary: Vocabulary) -> str | None:
    share_in_training = count_in_training / max(vocabulary.counts.sum(), 1e-9)
    if is_missing.mean() < NEARLY_ALL or share_in_training >= 0.5:
        return None
    return (
        f'{is_missing.mean():.0%} of the values of "{name}" are missing, against {share_in_training:.0%} in training.'
    )


def unknown_drift(name: str, tokens: pa.Array, is_unknown: np.ndarray, vocabulary: Vocabulary) -> str | None:
    """If nearly all `tokens`, which are the values that are not missing, are unknown, and were not in training."""
    counts, known = vocabulary.counts, _known_tokens(vocabulary)
    if not len(known) or len(tokens) < FEWEST_VALUES or counts[0] >= 0.5 * counts.sum():
        return None
    if max(is_unknown.mean(), share_of_text(tokens, is_unknown)) < NEARLY_ALL:
        return None
    return (
        f'{is_unknown.mean():.0%} of the values of "{name}" are unknown to the model, against '
        f"{counts[0] / counts.sum():.0%} in training. It has values such as "
        f"{tokens.filter(is_unknown)[0].as_py()[:40]!r}, where training had {known[0].as_py()[:40]!r}."
    )


def token_drift(name: str, tokens: pa.Array, is_unknown: np.ndarray, vocabulary: Vocabulary) -> str | None:
    """The same for a column of ids, but not where they are merely new."""
    if not (message := unknown_drift(name, tokens, is_unknown, vocabulary)):
        return None
    new, known = tokens.filter(is_unknown), _known_tokens(vocabulary)
    return message if _is_fixed_set(vocabulary) or _is_respelled(new, known) or _looks_different(new, known) else None


def _known_tokens(vocabulary: Vocabulary) -> pa.Array:
    known = pa.array([], pa.string()) if vocabulary.tokens is None else vocabulary.tokens[:COMPARED_TOKENS]
    return known.filter(pc.not_equal(known, ""))


def _is_fixed_set(vocabulary: Vocabulary) -> bool:
    """Whether the field is one such as a flag or a country, in which training has seen every value many times."""
    size, rarest = len(vocabulary) - 1, vocabulary.counts[1:].min()
    if vocabulary.counts[0] > 0.01 * vocabulary.counts.sum():
        return False
    are_words = size <= _FIXED_SET_OF_WORDS and rarest > 1 and not matching(vocabulary.tokens, r"\d").any()
    return size <= _FIXED_SET or are_words


def _is_respelled(new: pa.Array, known: pa.Array) -> bool:
    """Whether most new tokens are known ones but for letter case, punctuation or padding zeros."""

    def bare(tokens: pa.Array) -> pa.Array:
        unpadded = pc.replace_substring_regex(pc.utf8_lower(tokens), r"(^|\D)0+(\d)|[.,]0+$", r"\1\2")
        return pc.replace_substring_regex(unpadded, r"[^\pL\pN]", "")

    return bool(np.mean(np.asarray(pc.is_in(bare(new), bare(known)), bool)) >= 0.5)


def _looks_different(new: pa.Array, known: pa.Array) -> bool:
    """Whether most new tokens have other kinds of character than any known one, or quite another length."""

    def kinds(tokens: pa.Array) -> np.ndarray:
        return matching(tokens, r"\p{Ll}") + 2 * matching(tokens, r"\p{Lu}") + 4 * matching(tokens, r"\d")

    lengths, usual = pc.utf8_length(new).to_numpy(), pc.utf8_length(known).to_numpy()
    odd = ~np.isin(kinds(new), kinds(known)) | (lengths > 2 * usual.max() + 8) | (2 * lengths + 8 < usual.min())
    return bool(odd.mean() >= 0.5)
