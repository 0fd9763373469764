"""One streaming pass over the data, which learns every vocabulary."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fmfm_keras import defaults
from fmfm_keras.errors import DataError
from fmfm_keras.features.kinds import Learning
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.token_vocabularies import TokenVocabularies
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Batch, Conventions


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

    def added_to(self, earlier: "Totals") -> "Totals":
        """With the faded rows of an earlier encoder, at today's click rates."""
        weight = self.weight + defaults.COUNT_DECAY * earlier.weight
        clicks = tuple(count * weight / self.weight for count in self.clicks)
        return replace(self, rows=self.rows + defaults.COUNT_DECAY * earlier.rows, weight=weight, clicks=clicks)


class Fitting:
    """Takes batches of raw values, then gives the vocabularies. `earlier` ones keep their ids.

    Attributes:
        conventions: Those that it began with, and what the batches have shown since.
    """

    def __init__(
        self, schema: Schema, earlier: Mapping[str, Vocabulary], conventions: Conventions, max_absent: int
    ) -> None:
        self.conventions = conventions
        self._schema, self._earlier = schema, earlier
        self._names = list(dict.fromkeys(schema.vocabulary_names.values()))
        self._learning = Learning(TokenVocabularies(self._names, earlier, max_absent), earlier, conventions)
        self._learners = [field.learner(self._learning) for field in schema.fields]
        self._rows, self._weight = 0, 0.0
        self._powers = np.zeros((len(schema.labels), 3))  # the sums of each label's 0th, 1st and 2nd power

    def count(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            table = batch.table
            weights = table[self._schema.weight].to_numpy() if self._schema.weight else None
            for learner in self._learners:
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
        if self._rows and not self._weight:
            raise DataError("Every row has weight 0.")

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
            found[name] = replace(found[name], counts=found[name].counts + faded)
        found |= self._learning.tokens.vocabularies()
        return {name: found[name] for name in self._names}
