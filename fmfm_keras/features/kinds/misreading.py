"""Signs, in a sample of the training data, that a field does not read its column as it was meant."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FEWEST_ROWS = 500  # with a value; in fewer, the ids of a sound column may well be all different
FEWEST_LISTS = 100

_RECURRING = 0.1  # of a column's values, above which the sample is taken to hold its frequent ones
_HARDLY_ANY = 0.01
_PADDED = 0.1  # of the lists
_AT_THE_END = 0.95  # of the occurrences of a padding token, which may be a real item's id too


def share_of_text(tokens: pa.Array, is_counted: np.ndarray) -> float:
    """By length, so that a list that was not split counts for all its items."""
    lengths = pc.binary_length(tokens).to_numpy()
    return float(lengths[is_counted].sum() / lengths.sum())


def is_among(tokens: pa.Array, others: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(tokens, others), bool)


def recurs(tokens: pa.Array, share: float) -> bool:
    """Whether over that share of the tokens are repeats."""
    return len(pc.unique(tokens)) < (1 - share) * len(tokens)


def have_nothing_in_common(first: pa.Array, second: pa.Array) -> bool:
    """Whether two columns' tokens recur within each, and yet hardly any of either is in the other."""
    return all(
        recurs(own, _RECURRING) and is_among(own, other).mean() < _HARDLY_ANY
        for own, other in ((first, second), (second, first))
    )


def padding_token(tokens: pa.Array, rows: np.ndarray) -> str | None:
    """The token that fills lists up, if one does: it stands in runs at one of their ends, and hardly anywhere else.

    `tokens` are the items of all lists, and `rows` has the list of each.
    """
    lengths = np.unique(rows, return_counts=True)[1]
    if len(lengths) < FEWEST_LISTS:
        return None
    codes = tokens.dictionary_encode().indices.to_numpy()
    is_commonest = codes == np.argmax(np.bincount(codes))
    starts = np.cumsum(lengths) - lengths
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    for from_end in (places, np.repeat(lengths, lengths) - 1 - places):
        runs = np.minimum(np.minimum.reduceat(np.where(is_commonest, len(codes), from_end), starts), lengths)
        is_padded = runs > 1
        if is_padded.mean() < _PADDED or runs.sum() < _AT_THE_END * is_commonest.sum():
            continue
        # Sorted items may repeat at an end too, but their lists differ in length.
        if np.bincount(lengths[is_padded]).max() >= 0.5 * is_padded.sum():
            return str(tokens[int(np.argmax(is_commonest))].as_py())
    return None
