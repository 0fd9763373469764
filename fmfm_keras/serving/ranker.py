"""Keeps the best candidates for each context, block by block."""

from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras.features import Field, encoder_of
from fmfm_keras.models.wiring import numbers_per_example
from fmfm_keras.runtime import tf
from fmfm_keras.serving.exclusions import ExcludedPairs
from fmfm_keras.serving.scoring import Scoring
from fmfm_keras.serving.signatures import column_signature
from fmfm_keras.sources import Batch
from fmfm_keras.sources.tensors import raw_tensor
from fmfm_keras.tensor import Tensor

_BLOCK_NUMBERS = 4_000_000  # in the tensors of one block of contexts and candidates
_MOST_CANDIDATES = 4096  # in a block


class Ranker:
    """Keeps the best `k` of the candidates so far, for a block of contexts at a time. `rank_by` numbers an output."""

    def __init__(self, model: keras.Model, fields: Sequence[Field], items: Batch, k: int, rank_by: int) -> None:
        self._k, self._rank_by = k, rank_by
        self._columns = [name for field in fields for name in field.columns]
        self._scoring = Scoring(model, self._columns, None, None)  # it owns variables, which the graph holds weakly
        self._schema = encoder_of(model).schema
        self._signature = column_signature(self._scoring.rank, self._schema, self._columns)
        numbers_a_pair = 4 if self._scoring.is_folded else numbers_per_example(model)
        self._size = min(len(items), _MOST_CANDIDATES, max(_BLOCK_NUMBERS // numbers_per_example(model), 1))
        self._contexts_at_once = max(_BLOCK_NUMBERS // (numbers_a_pair * self._size), 1)
        tensors = {name: raw_tensor(items.table[name]) for name in items.table.column_names}
        self._blocks = [
            {name: tensor[None, start : start + self._size] for name, tensor in tensors.items()}
            for start in range(0, len(items), self._size)
        ]

    def best(
        self, contexts: Batch, excluded: ExcludedPairs | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each recommendation: its context's row, its rank from 0, its candidate's row, and `(outputs, n)`."""
        tensors = {name: raw_tensor(contexts.table[name]) for name in self._columns}
        parts = []
        for start in range(0, len(contexts), self._contexts_at_once):
            block = slice(start, start + self._contexts_at_once)
            chosen, predictions = self._best_of_block(
                {name: x[block] for name, x in tensors.items()}, excluded(block) if excluded else None
            )
            rows, ranks = np.nonzero(predictions[self._rank_by] > -np.inf)
            parts.append((start + rows, ranks, chosen[rows, ranks], predictions[:, rows, ranks]))
        rows, ranks, chosen, predictions = (np.concatenate(own, axis=-1) for own in zip(*parts))
        return rows, ranks, chosen, predictions

    def _best_of_block(
        self, contexts: dict[str, Tensor], excluded: tuple[np.ndarray, np.ndarray] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(contexts, k)` rows of candidates, and their `(outputs, contexts, k)` predictions. Ties go to the first."""
        count = len(contexts[self._columns[0]])
        chosen, kept = np.zeros((count, 0), np.int32), np.zeros((len(self._schema.output_names), count, 0), np.float32)
        for number, candidates in enumerate(self._blocks):
            predictions, first = self._predict(contexts | candidates), number * self._size
            if excluded is not None:
                rows, places = excluded[0], excluded[1] - first
                is_here = (places >= 0) & (places < self._size)
                predictions[self._rank_by, rows[is_here], places[is_here]] = -np.inf
            places, predictions = self._top(predictions)
            chosen = np.concatenate([chosen, first + places], axis=1)
            places, kept = self._top(np.concatenate([kept, predictions], axis=2))
            chosen = np.take_along_axis(chosen, places, axis=1)
        return chosen, kept

    def _predict(self, raw: dict[str, Tensor]) -> np.ndarray:
        """`(outputs, contexts, candidates)`."""
        outputs = self._signature(*(raw[name] for name in self._schema.input_columns))
        return np.stack([outputs[name] for name in self._schema.output_names])

    def _top(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.array(tf.math.top_k(predictions[self._rank_by], min(self._k, predictions.shape[2])).indices)
        return places, np.take_along_axis(predictions, places[None], axis=2)
