"""`Events`: a log of who took which item when."""

import copy
import datetime
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.errors import DataError
from fmfm_keras.events.log import EventLog
from fmfm_keras.events.measures import measure
from fmfm_keras.events.negatives import SAMPLINGS
from fmfm_keras.events.rows import HISTORY, LABEL, Contexts, EventRows, RowsWithNegatives
from fmfm_keras.features import Field
from fmfm_keras.features.timestamps import seconds_in, times_of
from fmfm_keras.limits import MAX_LIST_LENGTH
from fmfm_keras.sources import Batch, Request, Source, name_of
from fmfm_keras.sources.conditions import Condition
from fmfm_keras.sources.reader import Computed
from fmfm_keras.sources.values.cells import Column


class Events(Computed):
    """A log of events, from which come training rows that cannot see the future. It is a source itself.

    The log is read at once, and waits in a temporary file. All rows come user by user, and not in the log's order.

    Example:
        past, future = fk.Events("views.csv", user="user", item="film", time="when").split(share=0.9)
        model = fk.train(past.examples(history=50, negatives=4), "label")
        top = fk.recommend(model, past.contexts(history=50), past.items(), exclude=past)
        future.evaluate(top)

    Args:
        source: Any source.
        user: The column of the user's id.
        item: The column of the item's id.
        time: A column of timestamps or numbers.
        time_format: As in `Timestamp`, if those are not ISO 8601.
        where: Only these rows are events, as in `{"rating": [4, 5]}`.
        separator: Between the items of a history. No item may hold it.
    """

    def __init__(
        self,
        source: Source,
        *,
        user: str,
        item: str,
        time: str,
        time_format: str | None = None,
        where: Condition | None = None,
        separator: str = "|",
    ) -> None:
        if not all(isinstance(name, str) for name in (user, item, time)) or len({user, item, time}) < 3:
            raise ValueError(
                f"user, item and time name three different columns, got {user!r}, {item!r} and {time!r}. "
                "If the log has no time but is in order, add a column of its rows' numbers."
            )
        self._log = EventLog(source, user, item, time, time_format, where or {})
        self._start, self._end, self._separator = -np.inf, np.inf, separator
        self.user, self.item, self.time = user, item, time

    @property
    def origin(self) -> Source:
        return self._log.source

    @property
    def fields(self) -> list[Field]:
        return self.examples().fields

    def all_batches(self) -> Iterator[Batch]:
        return self.examples().all_batches()

    def batches(self, request: Request) -> Iterator[Batch]:
        """Sorts only the columns that are asked for."""
        return self.examples(keep=list(request.match(self._log.columns, name_of(self)).values())).batches(request)

    def split(
        self, *, at: str | float | datetime.date | None = None, share: float | None = None
    ) -> tuple[Events, Events]:
        """The events before a moment, and those from it on. The later ones keep the earlier ones for their histories.

        Args:
            at: The moment, as ISO 8601 or as the log writes it.
            share: Or about the share of the events that come before it. Those of one moment stay together.
        """
        if (at is None) == (share is None) or not (share is None or 0 < share < 1):
            raise ValueError('Pass either at="2026-03-01" or a share between 0 and 1, as in share=0.9.')
        sample = self._log.catalogue.sampled_events.moments
        sample = sample[(self._start <= sample) & (sample < self._end)]
        moment = self._moment_of(at) if share is None else sample[int(share * len(sample))]
        if share and moment == sample[0] < sample[-1]:  # the first moment has more than that share
            moment = sample[sample > moment][0]
        if not sample[0] < moment <= sample[-1]:
            raise DataError(
                f'The split leaves no event on one side: as numbers, "{self.time}" runs from {sample[0]:.15g} to '
                f"{sample[-1]:.15g}, and the split is at {moment:.15g}. A timestamp counts as its seconds since 1970."
            )
        past, future = copy.copy(self), copy.copy(self)
        past._end = future._start = float(moment)
        return past, future

    def _moment_of(self, at: object) -> float:
        column = Column.of(Batch(pa.record_batch({self.time: [str(at)]}), lambda row: "at="), self.time)
        if self._log.time_format:
            with suppress(DataError):  # `at` need not be written in the log's format
                return float(seconds_in(column, self._log.time_format)[0])
        return float(times_of(column, None)[0])

    def examples(
        self,
        history: int = 0,
        negatives: int = 0,
        *,
        history_where: Condition | None = None,
        sampling: str = "uniform",
        keep: Sequence[str] | None = None,
        seed: int = 0,
    ) -> EventRows:
        """A source with a row for each event, to train or evaluate on. `train` knows its ids and its history.

        Args:
            history: Adds the column `history`, with at most so many of the user's items from strictly earlier events.
            negatives: For a log of positives. Adds so many rows for each event, with items that existed then and that
                the user had not taken yet, and the column `label`.
            history_where: Only these events enter a history, as in `{"liked": 1}`.
            sampling: Negatives are drawn "uniform", or by their "popularity" up to that time.
            keep: The log's other columns to keep. All by default, but none with negatives, which get their event's
                values. So name only those that describe the user or the moment.
            seed: Of the negatives.
        """
        if sampling not in SAMPLINGS or not (isinstance(negatives, int | np.integer) and negatives >= 0):
            raise ValueError(
                f'negatives takes a whole number, and sampling "uniform" or "popularity"; got {negatives!r} and '
                f"{sampling!r}."
            )
        columns = self._columns([self.item, *(self._log.columns if keep is None and not negatives else _listed(keep))])
        self._check_added(columns, history, [LABEL] if negatives else [])
        rows = (self._log, self._start, self._end, columns, int(history), self._spelled(history_where), self._separator)
        return RowsWithNegatives(*rows, negatives, sampling, seed) if negatives else EventRows(*rows)

    def contexts(
        self, history: int = 0, *, history_where: Condition | None = None, keep: Sequence[str] = ()
    ) -> EventRows:
        """A source with a row for each user of these events, as at their end, for `recommend`.

        It has the user, the time of the very last event, the history, and the user's latest values of the columns
        in `keep`. Pass the arguments that the `examples` had.
        """
        columns = self._columns(_listed(keep))
        self._check_added(columns, history, [])
        where = self._spelled(history_where)
        return Contexts(self._log, self._start, self._end, columns, int(history), where, self._separator)

    def items(self) -> pa.Table:
        """The items that have had an event by the end of these, as candidates for `recommend`."""
        catalogue = self._log.catalogue
        return pa.table({self.item: catalogue.tokens[: catalogue.size_before(self._end)]})

    def evaluate(self, top: Source, k: int | None = None, *, repeats: bool = False) -> dict[str, Any]:
        """How well some recommendations foretold these events, and how well the most popular items would have.

        Args:
            top: The user, the item and `rank`, as `recommend` returns them.
            k: Where the lists are cut. Their whole length by default.
            repeats: Whether an item that the user had taken before counts. By default only new ones do.

        Returns:
            `users`, the number who have both a list and an event. Their mean `recall@k` and `ndcg@k`. `coverage`, the
            share of all items that are in their lists. `popularity` has those three for the items with the most
            earlier events.
        """
        check_positive(k=1 if k is None else k)
        if self._start == -np.inf:
            raise ValueError("These events have no past. Split them, as in past, future = events.split(share=0.9).")
        return measure(self._log, self._start, self._end, top, k, repeats)

    def _columns(self, others: Sequence[str]) -> tuple[str, ...]:
        """With the user and the time, in the log's order."""
        return tuple(self._found([self.user, self.time, *others]))

    def _found(self, names: Sequence[str]) -> list[str]:
        return list(Request(tuple(dict.fromkeys(names))).match(self._log.columns, name_of(self)).values())

    def _spelled(self, condition: Condition | None) -> Condition:
        """With the log's own names for its columns."""
        return {self._found([name])[0]: wanted for name, wanted in (condition or {}).items()}

    def _check_added(self, columns: Sequence[str], history: int, more: list[str]) -> None:
        if not (isinstance(history, int | np.integer) and 0 <= history <= MAX_LIST_LENGTH):
            raise ValueError(f"history takes a number of items from 0 to {MAX_LIST_LENGTH:,}, got {history!r}.")
        tokens = self._log.catalogue.tokens
        if history and len(clashes := tokens.filter(pc.match_substring(tokens, self._separator))):
            raise DataError(
                f"The item {clashes[0].as_py()!r} holds {self._separator!r}, which stands between the items of a "
                'history. Choose another, as in fk.Events(..., separator=";").'
            )
        for name in [HISTORY] * bool(history) + more:
            if name in columns:
                raise DataError(
                    f'{name_of(self)} has a column "{name}" of its own. Rename it, or leave it out of keep=.'
                )


def _listed(names: Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()
