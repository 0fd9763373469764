"""Keeps the best candidates for each context, block by block."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from fmfm_keras.features import Field, FieldEncoder, encoder_of
from fmfm_keras.models.wiring import numbers_per_example
from fmfm_keras.runtime import tf
from fmfm_keras.serving.exclusions import ExcludedPairs
from fmfm_keras.serving.scoring import Scoring
from fmfm_keras.sources import Batch
from fmfm_keras.sources.tensors import raw_tensor
from fmfm_keras.tensor import Tensor

_BLOCK_NUMBERS = 4_000_000  # in the tensors of one block of contexts and candidates
_MOST_CANDIDATES = 4096  # in a block


class Ranker:
    """Keeps the best `k` of the candidates so far, for a block of contexts at a time."""

    def __init__(self, model: keras.Model, fields: Sequence[Field], items: Batch, k: int, deciding: int) -> None:
        self._k, self._deciding = k, deciding
        self._columns = [name for field in fields for name in field.columns]
        self._scoring = Scoring(model, self._columns, None, None)  # it owns variables, which the graph holds weakly
        self._graph = _rank_graph(self._scoring, encoder_of(model), self._columns)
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
                {name: x[block] for name, x in tensors.items()}, excluded.of(block) if excluded else None
            )
            rows, ranks = np.nonzero(predictions[self._deciding] > -np.inf)
            parts.append((start + rows, ranks, chosen[rows, ranks], predictions[:, rows, ranks]))
        rows, ranks, chosen, predictions = (np.concatenate(own, axis=-1) for own in zip(*parts))
        return rows, ranks, chosen, predictions

    def _best_of_block(
        self, contexts: dict[str, Tensor], excluded: tuple[np.ndarray, np.ndarray] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(contexts, k)` rows of candidates, and their `(outputs, contexts, k)` predictions. Ties go to the first."""
        chosen, kept = None, None
        for number, candidates in enumerate(self._blocks):
            predictions, first = np.array(self._graph(contexts | candidates)), number * self._size
            if excluded is not None:
                rows, places = excluded[0], excluded[1] - first
                is_here = (places >= 0) & (places < self._size)
                predictions[self._deciding, rows[is_here], places[is_here]] = -np.inf
            own, predictions = self._top(predictions)
            own += first
            if chosen is not None and kept is not None:
                places, predictions = self._top(np.concatenate([kept, predictions], axis=2))
                own = np.take_along_axis(np.concatenate([chosen, own], axis=1), places, axis=1)
            chosen, kept = own, predictions
        assert chosen is not None and kept is not None
        return chosen, kept

    def _top(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.array(tf.math.top_k(predictions[self._deciding], min(self._k, predictions.shape[2])).indices)
        return places, np.take_along_axis(predictions, places[None], axis=2)


def _rank_graph(
    scoring: Scoring, encoder: FieldEncoder, context: Sequence[str]
) -> Callable[[dict[str, Tensor]], Tensor]:
    schema = encoder.schema
    specs = {
        name: tf.TensorSpec([*([None] if name in context else [1, None]), *schema.input_shapes[name]], dtype)
        for name, dtype in schema.input_types.items()
    }
    names = list(specs)  # as keys of an argument, TensorFlow would rename some
    graph = tf.function(lambda *columns: tf.stack(scoring.rank(dict(zip(names, columns)))), autograph=False)
    traced = graph.get_concrete_function(*specs.values())
    return lambda raw: traced(*(raw[name] for name in names))
