"""`recommend`: the best candidates for each context."""

import os
from collections.abc import Sequence

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.features import encoder_of
from fmfm_keras.models.loading import load_model
from fmfm_keras.models.wiring import check_wiring
from fmfm_keras.runtime import refuse_forked_process, require_tensorflow_backend
from fmfm_keras.scoring.fixed import Fixed
from fmfm_keras.serving.exclusions import Exclusions
from fmfm_keras.serving.ranker import Ranker
from fmfm_keras.serving.sides import SidesOfPairs, concatenated
from fmfm_keras.sources import Source
from fmfm_keras.sources.row_sample import without_dictionaries


def recommend(
    model: keras.Model | str | os.PathLike[str],
    contexts: Source,
    candidates: Source,
    k: int = 10,
    *,
    item: str | Sequence[str] = (),
    exclude: Source | None = None,
    exclude_on: tuple[str, str] | None = None,
    rank_by: str | None = None,
    fixed: Fixed | None = None,
) -> pa.Table:
    """The `k` candidates with the highest prediction for each context. The pairs are scored block by block.

    Args:
        model: A Keras model, or its file.
        contexts: A row for each user or request. It is streamed.
        candidates: A row for each item. It is held in memory. Each of the model's columns must be in one of the two.
        k: How many to keep. A context has fewer if too few candidates are left.
        item: The column or columns that name a candidate, so that each is recommended once. Without it, one of the
            model's categorical columns should tell them apart. Rows that are equal throughout always count once.
        exclude: Pairs to leave out, such as a log of what each user has seen, or its `Events`.
        exclude_on: The column that names a context in it, and the one that names a candidate. It is needed only
            where the columns of `exclude` leave that in doubt.
        rank_by: For several labels, the one that decides, or a joint probability. The first label by default.
        fixed: Columns to hold at one value, as in `{"position": 1}`. Neither source needs them.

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
    sides = SidesOfPairs(encoder, contexts, candidates, item, fixed or {})
    exclusions = None if exclude is None else Exclusions(exclude, exclude_on, sides.first_contexts, sides.items)
    deciding = outputs.index(rank_by) if rank_by in outputs else 0
    ranker, tables = Ranker(model, sides.context_fields, sides.clean_items, k, deciding), []
    for batch, clean in sides.contexts():
        rows, ranks, chosen, predictions = ranker.best(clean, exclusions.pairs_of(batch) if exclusions else None)
        added = {"rank": ranks + 1, **dict(zip(outputs, predictions))}
        users = without_dictionaries(batch.table).take(rows)
        tables.append(_side_by_side(users, sides.items.table.take(chosen), added))
    if exclusions:
        exclusions.warn_if_unused()
    return concatenated(tables)


def _side_by_side(contexts: pa.RecordBatch, items: pa.RecordBatch, added: dict[str, np.ndarray]) -> pa.Table:
    columns = {f"{name}_context" if name in added else name: contexts[name] for name in contexts.column_names}
    for name in items.column_names:
        columns[f"{name}_candidate" if name in columns or name in added else name] = items[name]
    return pa.table(columns | added)
