"""What each user had done by some moment. All functions take many users and moments at once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.events.log import Part


class Timelines:
    """Some of the events of a `Part`, which keep their order."""

    def __init__(self, part: Part, is_kept: np.ndarray) -> None:
        self._distinct_moments = np.unique(part.moments)
        self.items = part.items[is_kept]
        self._keys = self._keys_of(part.users[is_kept], part.moments[is_kept], "left")

    def _keys_of(self, users: np.ndarray, moments: np.ndarray, side: str) -> np.ndarray:
        return users << 32 | np.searchsorted(self._distinct_moments, moments, side)  # type: ignore[call-overload]

    def before(self, users: np.ndarray, moments: np.ndarray, inclusive: bool) -> tuple[np.ndarray, np.ndarray]:
        """Where the user's events before that moment begin and end. `inclusive` adds those of the moment itself."""
        ends = np.searchsorted(self._keys, self._keys_of(users, moments, "right" if inclusive else "left"))
        return np.searchsorted(self._keys, users << 32), ends

    def histories(
        self, users: np.ndarray, moments: np.ndarray, length: int, tokens: pa.Array, separator: str
    ) -> pa.DictionaryArray:
        """The latest items from strictly before each moment, as text. Events of one moment share theirs."""
        starts, ends = self.before(users, moments, inclusive=False)
        lengths = np.minimum(ends - starts, length)
        distinct, numbers = np.unique(np.where(lengths > 0, ends << 32 | lengths, 0), return_inverse=True)
        ends, lengths = distinct >> 32, distinct & 0xFFFFFFFF
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        places = np.arange(offsets[-1]) + np.repeat(ends - offsets[1:], lengths)
        lists = pa.ListArray.from_arrays(offsets.astype(np.int32), tokens.take(self.items[places]))
        return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), pc.binary_join(lists, separator))


class Taken:
    """When each user of a `Part` first took each item.

    Attributes:
        is_first: For each event, whether it is the user's first of its item.
    """

    def __init__(self, part: Part) -> None:
        self._pairs, firsts = np.unique(part.users << 32 | part.items, return_index=True)
        self._moments = part.moments[firsts]
        self.is_first = np.zeros(len(part.users), bool)
        self.is_first[firsts] = True

    def first_moments(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Infinity for an item that the user never took."""
        pairs = users << 32 | items
        places = np.minimum(np.searchsorted(self._pairs, pairs), len(self._pairs) - 1)
        return np.where(self._pairs[places] == pairs, self._moments[places], np.inf)
