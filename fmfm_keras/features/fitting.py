"""One streaming pass over the data, which learns every vocabulary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.errors import DataError
from fmfm_keras.features.kinds import Learner, Learning
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Batch
from fmfm_keras.workers import WorkerGroup


@dataclass(frozen=True)
class Totals:
    """Sums over the rows that an encoder was fitted on, with their weights.

    Attributes:
        clicks: The sum of each label.
        known_shares: For each label, the share of the weight in the rows that have it. Empty where all do.
        deviations: Of each label. Empty in format version 1, whose labels are all binary.
    """

    rows: float
    weight: float
    clicks: tuple[float, ...]
    known_shares: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()

    @property
    def mean_weight(self) -> float:
        return self.weight / self.rows

    def known_share(self, label: int) -> float:
        return self.known_shares[label] if self.known_shares else 1.0

    def mean(self, label: int) -> float:
        return self.clicks[label] / (self.weight * self.known_share(label) or 1.0)

    def added_to(self, earlier: Totals) -> Totals:
        """With the faded rows of an earlier encoder, at today's click rates."""
        weight = self.weight + defaults.COUNT_DECAY * earlier.weight
        clicks = tuple(count * weight / self.weight for count in self.clicks)
        return replace(self, rows=self.rows + defaults.COUNT_DECAY * earlier.rows, weight=weight, clicks=clicks)


class Fitting:
    """Takes batches of raw values, then gives the vocabularies. Earlier ones keep their ids.

    Attributes:
        conventions: Those that it began with, and what the batches have shown since.
    """

    def __init__(self, schema: Schema, learning: Learning, workers: WorkerGroup) -> None:
        self.conventions, self._workers = learning.conventions, workers
        self._schema, self._earlier, self._learning = schema, learning.earlier, learning
        self._learners = [field.learner(learning) for field in schema.fields]
        self._rows, self._weight = 0, 0.0
        self._powers = np.zeros((len(schema.labels), 3))  # the sums of each label's 0th, 1st and 2nd power

    def count(self, batches: Iterable[Batch]) -> None:
        """`batches` are this worker's. Afterwards all workers have learned the same."""
        poolable = [learner for learner in self._learners if learner.can_pool]
        others = [learner for learner in self._learners if not learner.can_pool]
        fields = [field for field, learner in zip(self._schema.fields, self._learners) if learner in others]
        columns = [name for field in fields for name in field.columns] + list(filter(None, [self._schema.weight]))
        own_tables = (self._counted(batch, poolable) for batch in batches)
        for table in self._workers.pooled(table.select(columns) for table in own_tables) if others else own_tables:
            for learner in others:
                learner.add(table, self._weights_in(table))
        if self._workers.count > 1:
            self._pool(poolable)
        if self._rows and not self._weight:
            raise DataError("Every row has weight 0.")

    def _weights_in(self, table: pa.RecordBatch) -> np.ndarray | None:
        return table[self._schema.weight].to_numpy() if self._schema.weight else None

    def _counted(self, batch: Batch, learners: Sequence[Learner]) -> pa.RecordBatch:
        table, weights = batch.table, self._weights_in(batch.table)
        for learner in learners:
            learner.add(table, weights)
        self._learning.tokens.end_batch()
        weights = np.ones(len(batch)) if weights is None else weights
        self._rows += len(batch)
        self._weight += weights.sum(dtype=np.float64)
        for sums, name in zip(self._powers, self._schema.labels):
            values = table[name].to_numpy().astype(np.float64)
            is_known = ~np.isnan(values)
            sums += [np.sum(weights[is_known] * values[is_known] ** power) for power in range(3)]
        self.conventions = self.conventions.learned_from(batch.findings)
        return table

    def _pool(self, learners: Sequence[Learner]) -> None:
        workers = self._workers
        for learner in learners:
            learner.pool(workers)
        for counts in self._learning.id_counts.values():
            counts[:] = workers.summed(counts)
        self._rows, self._weight = workers.total(self._rows), sum(workers.values(float(self._weight)))
        self._powers = workers.summed(self._powers)
        self.conventions = self.conventions.pooled(workers)

    @property
    def totals(self) -> Totals:
        known, sums, squares = self._powers.T
        means, mean_squares = (part / np.maximum(known, 1e-30) for part in (sums, squares))
        by_label = (sums, known / self._weight, np.sqrt(np.maximum(mean_squares - means**2, 0)))
        return Totals(self._rows, float(self._weight), *(tuple(part.tolist()) for part in by_label))

    def vocabularies(self) -> dict[str, Vocabulary]:
        found = {name: part for learner in self._learners for name, part in learner.vocabularies().items()}
        found |= {name: Vocabulary(counts) for name, counts in self._learning.id_counts.items()}
        for name in found.keys() & self._earlier.keys():
            faded = defaults.COUNT_DECAY * self._earlier[name].counts[: len(found[name])]  # a dropped field has one id
            found[name] = replace(
                found[name], counts=found[name].counts + np.pad(faded, (0, len(found[name]) - len(faded)))
            )
        found |= self._learning.tokens.vocabularies()
        return {name: found[name] for name in self._schema.vocabulary_names.values()}
