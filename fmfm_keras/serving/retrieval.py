"""`retrieval_vectors`: a model of the FM family as a dot product, for a nearest-neighbour index."""

import os
from collections.abc import Sequence

import keras
import numpy as np
import pyarrow as pa
from scipy import sparse

from fmfm_keras.features import Field, FieldEncoder, encoder_of
from fmfm_keras.layers import FFMInteraction
from fmfm_keras.models.loading import load_model
from fmfm_keras.models.structure import Structure, structures_of
from fmfm_keras.runtime import refuse_forked_process, require_tensorflow_backend
from fmfm_keras.scoring.fixed import Fixed
from fmfm_keras.serving.sides import SidesOfPairs, concatenated
from fmfm_keras.sources import Batch, Source
from fmfm_keras.sources.row_sample import without_dictionaries
from fmfm_keras.sources.tensors import raw_tensor

_CHUNK_ROWS = 4096


def retrieval_vectors(
    model: keras.Model | str | os.PathLike[str],
    contexts: Source,
    candidates: Source,
    *,
    item: str | Sequence[str] = (),
    label: str | None = None,
    fixed: Fixed | None = None,
) -> tuple[pa.Table, pa.Table]:
    """A vector for each context and for each candidate, whose dot product is exactly the model's logit.

    Search them by the inner product. Their lengths matter, so the cosine gives another order.

    Args:
        model: An `lr`, `fm`, `fwfm`, `fvfm`, `fmfm` or `ffm` with no attention and no count features, or its file.
        contexts: A row for each user or request.
        candidates: A row for each item. Each of the model's columns must be in one of the two.
        item: As in `recommend`.
        label: Of several labels, the one to score. The first by default. For a number the product is the prediction.
        fixed: As in `recommend`.

    Returns:
        Two Arrow tables, with the columns of their sources and `vector`.
    """
    require_tensorflow_backend("fk.retrieval_vectors", "save the model and call it in a process that has")
    refuse_forked_process()
    model = load_model(model)
    encoder, structure = encoder_of(model), _separable_structure(model, label)
    sides = SidesOfPairs(encoder, contexts, candidates, item, fixed or {})
    square = _pair_matrix(structure)
    context, candidate = (_Side(encoder, structure, square, own) for own in (sides.context_fields, sides.item_fields))
    across = square[context.columns][:, candidate.columns]
    used = np.flatnonzero(abs(across).sum(axis=0))  # in FFM, a candidate's vectors for its own fields are not
    across = across[:, used]
    (offset, scale), bias = structure.head.units, float(structure.head.bias.numpy()[0])

    def query_vectors(clean: Batch) -> np.ndarray:
        x, own_terms = context.of(clean)
        vectors = scale * np.column_stack([x @ across, own_terms + bias, np.ones(len(x))])
        vectors[:, -2] += offset
        return vectors

    queries = [_with_vectors(batch, query_vectors(clean)) for batch, clean in sides.contexts()]
    x, own_terms = candidate.of(sides.clean_items)
    return concatenated(queries), _with_vectors(sides.items, np.column_stack([x[:, used], np.ones(len(x)), own_terms]))


def _separable_structure(model: keras.Model, label: str | None) -> Structure:
    encoder, structures = encoder_of(model), structures_of(model) or {}
    if label not in (None, *encoder.schema.labels):
        raise ValueError(f"label takes one of {list(encoder.schema.labels)}, got {label!r}.")
    found = structures.get(label or encoder.schema.labels[0])
    if found is None or found.crosses:
        reason = f'"{model.name}" is no sum of linear terms and products of two embeddings. Train an fmfm for it'
    elif counted := [field.name for field in encoder.schema.fields if not field.columns]:
        reason = f'its field "{counted[0]}" counts contexts and candidates together. Train it with memory=False'
    elif found.embedding and encoder.layout.histories:
        name = encoder.layout.histories[0].name
        reason = f'each candidate attends to "{name}" in its own way. Declare it as fk.History(..., attention="mean")'
    else:
        return found
    raise ValueError(f"The model's score is no dot product of a context's vector and a candidate's: {reason}.")


def _pair_matrix(structure: Structure) -> np.ndarray | sparse.csr_array:
    """The symmetric S with which the pair term is ½ xᵀSx, for x the embeddings side by side."""
    width, pairs = sum(structure.embedding.widths) if structure.embedding else 0, structure.pairs
    if pairs is None:
        return sparse.csr_array((width, width), dtype=np.float32)
    if isinstance(pairs, FFMInteraction):
        return pairs.as_matrix()
    fields = list(range(len(structure.embedding.dims)))
    return structure.block(fields, fields)


class _Side:
    """The fields of the contexts, or those of the candidates.

    Attributes:
        columns: Their places in x.
    """

    def __init__(
        self, encoder: FieldEncoder, structure: Structure, square: np.ndarray | sparse.csr_array, fields: list[Field]
    ) -> None:
        self._coder, self._structure, self._fields = encoder.coder, structure, fields
        self._layout = encoder.coder.layout_of(fields)
        widths = structure.embedding.widths if structure.embedding else []
        field_of_column = np.repeat(np.arange(len(widths)), widths)
        self.columns = np.flatnonzero(np.isin(field_of_column, [spec.number for spec in self._layout.fields]))
        self._within = square[self.columns][:, self.columns]
        linear = structure.field_linear
        self._linear = linear.kernel.numpy()[self.columns, 0] if linear else np.zeros(len(self.columns), np.float32)

    def of(self, clean: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each row's embeddings side by side, and the terms of the logit that need no other side."""
        embeddings, own_terms = [], []
        for start in range(0, len(clean), _CHUNK_ROWS):
            table = clean.table[start : start + _CHUNK_ROWS]
            raw = {name: raw_tensor(table[name]) for name in table.column_names}
            features, _ = self._coder.from_tensors(raw, self._fields)
            x, weights = (
                self._side_by_side(layer, features, len(table))
                for layer in (self._structure.embedding, self._structure.feature_linear)
            )
            embeddings.append(x)
            own_terms.append(np.sum(x * (x @ self._within / 2 + self._linear), axis=1) + weights.sum(axis=1))
        return np.concatenate(embeddings), np.concatenate(own_terms)

    def _side_by_side(self, layer: keras.layers.Layer | None, features: dict, rows: int) -> np.ndarray:
        if layer is None:
            return np.zeros((rows, 0), np.float32)
        by_field = layer.field_rows(features, self._layout)
        return np.hstack([by_field[spec.number] for spec in self._layout.fields], dtype=np.float32)


def _with_vectors(batch: Batch, vectors: np.ndarray) -> pa.Table:
    """A column `vector` of the source's own gets another name."""
    table = pa.table(without_dictionaries(batch.table))
    table = table.rename_columns([f"{name}_given" if name == "vector" else name for name in table.column_names])
    flat = vectors.astype(np.float32).ravel()
    return table.append_column("vector", pa.FixedSizeListArray.from_arrays(flat, vectors.shape[1]))
