"""`recommend`: the best candidates for each context."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras import sources
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.errors import DataError
from fmfm_keras.features import Field, FieldEncoder, Schema, encoder_of
from fmfm_keras.features.drift import DriftWatch, warn_of_drift
from fmfm_keras.models.loading import load_model
from fmfm_keras.models.wiring import check_wiring, numbers_per_example
from fmfm_keras.runtime import refuse_forked_process, require_tensorflow_backend, tf
from fmfm_keras.serving.exclusions import ExcludedPairs, Exclusions
from fmfm_keras.serving.scoring import Scoring
from fmfm_keras.sources import Batch, Request, Source
from fmfm_keras.sources.sampling import without_dictionaries
from fmfm_keras.sources.tensors import raw_tensor
from fmfm_keras.sources.whole import read_whole
from fmfm_keras.tensor import Tensor

_BLOCK_NUMBERS = 4_000_000  # in the tensors of one block of contexts and candidates
_MOST_CANDIDATES = 4096  # in a block


def recommend(
    model: keras.Model | str | os.PathLike[str],
    contexts: Source,
    candidates: Source,
    k: int = 10,
    *,
    exclude: Source | None = None,
    exclude_on: tuple[str, str] | None = None,
    rank_by: str | None = None,
) -> pa.Table:
    """The `k` candidates with the highest prediction for each context. The pairs are scored block by block.

    Args:
        model: A Keras model, or its file.
        contexts: A row for each user or request. It is streamed.
        candidates: A row for each item. It is held in memory. Each of the model's columns must be in one of the two.
        k: How many to keep. A context has fewer if too few candidates are left.
        exclude: Pairs to leave out, such as a log of what each user has seen.
        exclude_on: The column that names a context in it, and the one that names a candidate. It is needed only
            where `exclude` has further columns of the two.
        rank_by: For several labels, the one that decides, or a joint probability. The first label by default.

    Returns:
        An Arrow table with the columns of both sources, `rank` from 1 on, and the predictions, named as `predict`
        names them. A candidate's column whose name the contexts have too ends in "_candidate".
    """
    require_tensorflow_backend("fk.recommend", "save the model and call it in a process that has")
    refuse_forked_process()
    check_positive(k=k)
    model = load_model(model)
    check_wiring(model)
    encoder = encoder_of(model)
    schema, outputs = encoder.schema, encoder.schema.output_names
    if rank_by not in (None, *outputs, *schema.labels):
        raise ValueError(f"rank_by takes one of {list(outputs)}, got {rank_by!r}.")
    request = Request((), schema.input_columns, others=True, conventions=encoder.conventions)
    items = read_whole(candidates, request)
    batches = sources.not_empty(sources.read(contexts, request), contexts)
    first = next(batches)
    context_fields, item_fields = _divided(schema, first, items, sources.name_of(contexts), sources.name_of(candidates))
    exclusions = None if exclude is None else Exclusions(exclude, exclude_on, first, items)
    clean_items = _cleaned(items, item_fields)
    warn_of_drift(encoder, [clean_items], item_fields)
    ranker = _Ranker(model, context_fields, clean_items, k, outputs.index(rank_by) if rank_by in outputs else 0)
    watch, tables = DriftWatch(encoder, context_fields), []
    for batch in itertools.chain([first], batches):
        (clean,) = watch.passing([_cleaned(batch, context_fields)])
        rows, ranks, chosen, predictions = ranker.best(clean, exclusions.pairs_of(batch) if exclusions else None)
        added = {"rank": ranks + 1, **dict(zip(outputs, predictions))}
        tables.append(_side_by_side(without_dictionaries(batch.table).take(rows), items.table.take(chosen), added))
    watch.warn()
    return pa.concat_tables(tables, promote_options="permissive")


def _divided(schema: Schema, contexts: Batch, items: Batch, first: str, second: str) -> tuple[list[Field], list[Field]]:
    """The fields of the contexts, and those of the candidates."""
    fields = [field for field in schema.fields if field.columns]
    sides = [
        [field for field in fields if set(field.columns) <= set(side.table.column_names)] for side in (contexts, items)
    ]
    for field in fields:
        if (count := sum(field in side for side in sides)) != 1:
            which = f"both the contexts ({first}) and" if count else f"neither the contexts ({first}) nor"
            raise DataError(
                f'The model\'s column "{field.name}" is in {which} the candidates ({second}). Put it in one of the two.'
            )
    if not all(sides):
        raise DataError(
            f"The {'candidates' if sides[0] else 'contexts'} have none of the model's columns. Use fk.predict."
        )
    return sides[0], sides[1]


def _cleaned(batch: Batch, fields: Sequence[Field]) -> Batch:
    columns = {name: column for field in fields for name, column in field.read(batch).items()}
    return Batch(pa.record_batch(columns), batch.where, clean=True)


def _side_by_side(contexts: pa.RecordBatch, items: pa.RecordBatch, added: dict[str, np.ndarray]) -> pa.Table:
    columns = {f"{name}_context" if name in added else name: contexts[name] for name in contexts.column_names}
    for name in items.column_names:
        columns[f"{name}_candidate" if name in columns or name in added else name] = items[name]
    return pa.table(columns | added)


class _Ranker:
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
