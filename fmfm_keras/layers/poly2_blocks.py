"""The pairs of an example's features in a few blocks: one for the single-valued fields, and two for each list."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from keras import ops

from fmfm_keras.core import backend
from fmfm_keras.layers.poly2_table import Side
from fmfm_keras.tensor import Tensor


class Blocks:
    """Sorts the kept `pairs` of so many `fields` into blocks.

    Attributes:
        singles: The numbers of the fields that are no lists.
    """

    def __init__(self, pairs: np.ndarray, fields: int, lists: Sequence[int]) -> None:
        self.singles = [f for f in range(fields) if f not in lists]
        self._columns = {f: column for column, f in enumerate(self.singles)}
        self._numbers = {(f, g): number for number, (f, g) in enumerate(pairs.tolist())}
        self._plain = [(f, g) for f, g in self._numbers if f in self._columns and g in self._columns]
        # A list, whether it comes first in these pairs, and its partners with the single-valued ones first.
        self._of_lists: list[tuple[int, bool, list[int]]] = []
        for own in lists:
            later = sorted((g for f, g in self._numbers if f == own), key=lambda g: g in lists)
            earlier = [f for f, g in self._numbers if g == own and f in self._columns]
            self._of_lists += [(own, is_first, rest) for is_first, rest in ((True, later), (False, earlier)) if rest]
        self._constants = backend.IndexConstants()

    def sides(self, singles: Side | None, lists: Mapping[int, Side]) -> Iterator[tuple[Side, Side]]:
        """The two sides of each block. They broadcast to `(pairs, batch)`, or for a list `(items, partners, batch)`."""

        def of_singles(fields: Sequence[int]) -> Side:
            assert singles is not None
            columns = self._constants([self._columns[f] for f in fields])
            return singles.map(lambda part: ops.take(part, columns, axis=0))

        if self._plain:
            yield of_singles([f for f, _ in self._plain]), of_singles([g for _, g in self._plain])
        for own, is_first, partners in self._of_lists:
            plain = [f for f in partners if f in self._columns]
            others = Side.joined([*([of_singles(plain)] if plain else []), *(lists[f] for f in partners if f in lists)])
            items, others = lists[own].map(lambda part: part[:, None]), others.map(lambda part: part[None])
            yield (items, others) if is_first else (others, items)

    def by_pair(self, terms: Sequence[Tensor], lengths: Mapping[int, Tensor | int]) -> Tensor:
        """The blocks' `(columns, batch)` terms as `(pairs, batch)`. `lengths` has each list's number of columns."""
        if not self._of_lists:
            return terms[0]
        owners = [self._constants([self._numbers[pair] for pair in self._plain])] if self._plain else []
        for own, is_first, partners in self._of_lists:
            for partner in partners:
                number = self._numbers[(own, partner) if is_first else (partner, own)]
                owners.append(ops.full((lengths.get(partner, 1),), number, backend.index_dtype()))
        return ops.segment_sum(ops.concatenate(list(terms)), ops.concatenate(owners), len(self._numbers))
