"""Quick looks at Arrow strings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def offsets_of(strings: pa.Array) -> np.ndarray:
    """Where each string begins in the data buffer, and where the last one ends."""
    if not len(strings):
        return np.zeros(1, np.int32)
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def may_hold(strings: pa.Array, characters: bytes) -> bool:
    """Whether any of `characters` occurs anywhere. Far faster than a match on each string."""
    data = strings.buffers()[2]
    joined = b"" if data is None else data.to_pybytes()
    return any(character in joined for character in characters)


def matching(strings: pa.Array, pattern: str) -> np.ndarray:
    """Whether each string has a match of `pattern`. A null has none."""
    return np.asarray(pc.match_substring_regex(strings, pattern).fill_null(False), bool)
