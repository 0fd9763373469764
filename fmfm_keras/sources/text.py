"""Quick looks at the buffers of Arrow strings."""

import numpy as np
import pyarrow as pa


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
