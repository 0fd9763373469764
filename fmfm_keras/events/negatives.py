"""Draws items that existed at an event's time, and that its user had not taken by then."""

import numpy as np

from fmfm_keras.events.catalogue import Catalogue, Pool
from fmfm_keras.events.log import Part
from fmfm_keras.events.timelines import Taken, Timelines

SAMPLINGS = ("uniform", "popularity")

_POPULAR_ROUNDS = 20  # a user who has nearly all of the popular items then gets any other
_DRAWS_A_ROUND = 4096  # at least, so that the last few rows take few rounds


class NegativeSampler:
    """Nothing later than an event bears on its negatives: no later item, popularity or taste."""

    def __init__(self, part: Part, catalogue: Catalogue, sampling: str, random: np.random.Generator) -> None:
        self._part, self._random, self._taken = part, random, Taken(part)
        self._new_items = Timelines(part, self._taken.is_first)
        self._all_items = catalogue.first_events
        self._popular = catalogue.sampled_events if sampling == "popularity" else None

    def draw(self, events: np.ndarray) -> np.ndarray:
        """An item for each of these rows of the part, or -1 where the user has taken every one."""
        users, moments = self._part.users[events], self._part.moments[events]
        starts, ends = self._new_items.before(users, moments, inclusive=True)
        drawn = np.full(len(events), -1)
        waiting = np.flatnonzero(self._all_items.known_at(moments) > ends - starts)
        rounds = 0
        while len(waiting):
            pool = self._popular if self._popular and rounds < _POPULAR_ROUNDS else self._all_items
            drawn[waiting] = self._try(pool, users[waiting], moments[waiting])
            waiting, rounds = waiting[drawn[waiting] < 0], rounds + 1
        return drawn

    def _try(self, pool: Pool, users: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The first of a few draws that the user has not taken, or -1."""
        known = pool.known_at(moments)[:, None]
        shape = (len(users), max(_DRAWS_A_ROUND // len(users), 1))
        items = pool.items[self._random.integers(np.maximum(known, 1), size=shape)]
        is_free = (known > 0) & (self._taken.first_moments(users[:, None], items) > moments[:, None])
        return np.where(is_free.any(axis=1), items[np.arange(len(users)), is_free.argmax(axis=1)], -1)
