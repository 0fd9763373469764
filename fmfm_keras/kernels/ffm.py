"""Tells the FFM kernel of a model, and runs it."""

import importlib
import math

import keras
import numpy as np

from fmfm_keras.kernels import threads
from fmfm_keras.kernels.dense import tables_for_kernels
from fmfm_keras.kernels.descriptions import FFM
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import VariableMemory, aligned_zeros
from fmfm_keras.kernels.tables import mask_pool
from fmfm_keras.layers import ClickProbability, FeatureLinear, FFMInteraction, FieldAwareEmbedding
from fmfm_keras.models.structure import Structure, structure_of

_PIECES = {4: np.complex128, 2: np.float64, 1: np.float32}  # types that hold so many floats, and are only copied


def ffm_structure(model: keras.Model) -> Structure | None:
    """The model's parts, if it computes exactly what the kernel does."""
    found = structure_of(model) if any(type(layer) is FFMInteraction for layer in model.layers) else None
    if found is None or found.field_linear is not None:
        return None
    kinds = (type(found.embedding), type(found.pairs), type(found.head), type(found.feature_linear))
    tables = [layer for layer in (found.embedding, found.feature_linear) if layer is not None]
    is_usual = kinds[:3] == (FieldAwareEmbedding, FFMInteraction, ClickProbability)
    is_usual &= kinds[3] in (FeatureLinear, type(None)) and all(layer.dropout == 0 for layer in tables[1:])
    is_usual &= found.embedding.field_weights is None and not found.embedding.frozen
    return found if is_usual and len(tables_for_kernels(model)) == len(tables) else None


class FFMRunner:
    """Scores examples. With a `state`, it can train on them too.

    Args:
        parts: From `ffm_structure`.
        state: Adagrad's, as `ffm_kernel` lays it out.
        masks_seed: Of the dropout masks. None for no dropout.
    """

    def __init__(self, parts: Structure, state: keras.Variable | None = None, masks_seed: int | None = None) -> None:
        embedding, linear = parts.embedding, parts.feature_linear
        variables = {"table": embedding.tables[0], "bias": parts.head.bias, "linear": linear and linear.tables[0]}
        self._variables = {name: part for name, part in (variables | {"state": state}).items() if part is not None}
        self.memory = VariableMemory(list(self._variables.values()), writes=state is not None)
        self.description = np.zeros(1, FFM)
        self.description["features"], self.description["width"] = embedding.tables[0].shape
        self._offsets = np.array([embedding.lookup.offsets[spec.vocabulary] for spec in embedding.layout.fields])
        self._masks = mask_pool(embedding, None if masks_seed is None else [masks_seed])
        floats = math.gcd(embedding.dims[0], max(_PIECES))
        self._piece, pieces = _PIECES[floats], embedding.dims[0] // floats
        partners = parts.pairs.partners()[:, None]
        places = np.where(partners < 0, partners.size * pieces, partners * pieces + np.arange(pieces))
        self._partners = places.ravel().astype(np.uint32)

    def logits(self, items: Items) -> np.ndarray:
        count, none = threads.threads_for(len(items.ids) * int(self.description["width"][0])), np.zeros(0, np.float32)
        return self.run(items, none, none, count)[0]

    def run(
        self, items: Items, labels: np.ndarray, weights: np.ndarray, thread_count: int = 1
    ) -> tuple[np.ndarray, float]:
        """The logits, and the sum of the penalties. It trains if the description has a rate, which takes one thread."""
        items.require_in_range()
        for name, address in zip(self._variables, self.memory.addresses()):
            self.description[name] = address
        kernel, logits = importlib.import_module("fmfm_keras.kernels.ffm_kernel").ffm, np.empty(items.batch, np.float32)
        batch = (items.starts, items.ids, items.values, items.singles, labels, weights, logits)

        def work(first: int, last: int) -> float:
            vectors = aligned_zeros((2, -(-(len(self._partners) + 1) // 16) * 16), self._piece)
            return kernel(self.description, self._offsets, self._partners, vectors, self._masks, *batch, first, last)

        return logits, sum(threads.on_ranges(items.batch, thread_count, work))
