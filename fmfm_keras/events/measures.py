"""Recall, NDCG and coverage of each user's top k, beside those of the most popular items."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import DataError
from fmfm_keras.events.log import EventLog, Part
from fmfm_keras.events.timelines import Taken
from fmfm_keras.sources import Request, Source, name_of
from fmfm_keras.sources.reader import read_all
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.keys import tokens_in
from fmfm_keras.sources.values.numbers import numbers

type Lists = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each recommendation: its user's number in a `Part`, its item's place in the catalogue, and its rank from 1 on."""


def measure(log: EventLog, start: float, end: float, top: Source, k: int | None, repeats: bool) -> dict[str, Any]:
    """Against the events from `start` to just before `end`. See `Events.evaluate`."""
    top_users, top_items, top_ranks = _read_top(log, top)
    k = k or int(top_ranks.max())
    catalogue_size = log.catalogue.size_before(end)
    most_popular = _by_popularity(log, start)
    ours, popular = _Sums(k, catalogue_size), _Sums(k, catalogue_size)
    for part in log.parts():
        taken, first_rows = Taken(part), np.flatnonzero(np.diff(part.users, prepend=-1))
        users = pc.index_in(top_users, part.batch.table[log.user].take(first_rows)).fill_null(-1).to_numpy()
        is_wanted = (start <= part.moments) & (part.moments < end) & (taken.is_first | repeats)
        wanted = np.unique((part.users << 32 | part.items)[is_wanted & np.isin(part.users, users)])
        measured = np.unique(wanted >> 32)
        is_listed = np.isin(users, measured)
        ours.add((users[is_listed].astype(np.int64), top_items[is_listed], top_ranks[is_listed]), wanted)
        popular.add(_popular_lists(part, taken, measured, most_popular, k, -np.inf if repeats else start), wanted)
    if not ours.sums["users"]:
        raise DataError(
            f"No user of {name_of(top)} takes {'an' if repeats else 'a new'} item in these events. "
            "Check that it writes their ids as the log does."
        )
    return {"users": ours.sums["users"], **ours.means(), "popularity": popular.means()}


class _Sums:
    """Over the users so far."""

    def __init__(self, k: int, catalogue_size: int) -> None:
        self._k, self._is_recommended = k, np.zeros(catalogue_size, bool)
        self.sums = Counter[str]()

    def add(self, lists: Lists, wanted: np.ndarray) -> None:
        """`wanted` has the distinct pairs of a user and an item that they go on to take."""
        users, items, ranks = (column[lists[2] <= self._k] for column in lists)
        measured, counts = np.unique(wanted >> 32, return_counts=True)
        is_hit = np.isin(users << 32 | items, wanted)
        counts_of_hits = counts[np.searchsorted(measured, users[is_hit])]
        gains = 1 / np.log2(np.arange(self._k) + 2)
        best_gains = np.cumsum(gains)[np.minimum(counts_of_hits, self._k) - 1]
        recall, ndcg = np.sum(1 / counts_of_hits), np.sum(gains[ranks[is_hit] - 1] / best_gains)
        self.sums.update({"users": len(measured), "recall": recall, "ndcg": ndcg})
        self._is_recommended[items[items < len(self._is_recommended)]] = True

    def means(self) -> dict[str, float]:
        means = {f"{name}@{self._k}": float(self.sums[name] / self.sums["users"]) for name in ("recall", "ndcg")}
        return means | {"coverage": float(self._is_recommended.mean())}


def _read_top(log: EventLog, top: Source) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The users' tokens, the items' places, and the ranks. An item that the log lacks has a place after all others."""
    batch = read_all(top, Request((log.user, log.item, "rank")))
    users, items = (tokens_in(Column.of(batch, name)).dictionary_decode() for name in (log.user, log.item))
    ranks = numbers(Column.of(batch, "rank"))
    if (is_wrong := ~((ranks >= 1) & (ranks <= len(ranks)) & (ranks == np.rint(ranks)))).any():
        raise Column.of(batch, "rank").error(int(np.argmax(is_wrong)), "a rank is a place in a user's list, from 1 on.")
    table = pa.table({"user": users, "item": items, "rank": ranks})
    for name in ("item", "rank"):
        if len(table.group_by(["user", name]).aggregate([])) < len(table):
            raise DataError(f"{name_of(top)} gives a user the same {name} twice. Pass one list for each user.")
    places = pc.index_in(items, log.catalogue.tokens).fill_null(len(log.catalogue.tokens))
    return users, places.to_numpy().astype(np.int64), ranks.astype(np.int64)


def _by_popularity(log: EventLog, before: float) -> np.ndarray:
    """The items that have events before that moment, the one with the most first."""
    size = len(log.catalogue.tokens)
    counts = sum(
        (np.bincount(part.items[part.moments < before], minlength=size) for part in log.parts()), np.zeros(size)
    )
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


def _popular_lists(part: Part, taken: Taken, users: np.ndarray, in_order: np.ndarray, k: int, before: float) -> Lists:
    """At least the best `k` for each of the `users`, without what they took before that moment."""
    earlier = np.bincount(part.users, taken.is_first & (part.moments < before)).astype(np.int64)
    lengths = np.minimum(k + earlier[users], len(in_order))
    repeated = np.repeat(users, lengths)
    items = in_order[np.arange(len(repeated)) - np.searchsorted(repeated, repeated)]
    is_left = taken.first_moments(repeated, items) >= before
    repeated, items = repeated[is_left], items[is_left]
    return repeated, items, 1 + np.arange(len(repeated)) - np.searchsorted(repeated, repeated)
