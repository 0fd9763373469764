"""The parts of a model whose logit is a bias, linear terms and one pair term."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from fmfm_keras import layers
from fmfm_keras.features import FieldInputs, encoder_of
from fmfm_keras.layers.pairs import PairLayer, QuadraticLayer
from fmfm_keras.layers.tables import TableLayer
from fmfm_keras.models.compaction import compact


@dataclass
class Structure:
    """The layers of a shallow model, without the pairs that were pruned. Those that it lacks are None."""

    head: layers.ClickProbability
    embedding: Any = None
    feature_linear: Any = None
    field_linear: Any = None
    pairs: Any = None

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.pairs, QuadraticLayer)

    @functools.cached_property
    def _matrices(self) -> dict[tuple[int, int], np.ndarray]:
        return self.pairs.matrices()

    def linear_vectors(self) -> list[np.ndarray]:
        """w_f for each field."""
        dims = self.embedding.dims
        flat = self.field_linear.kernel.numpy()[:, 0] if self.field_linear else np.zeros(sum(dims), np.float32)
        return np.split(flat, np.cumsum(dims)[:-1])

    def block(self, rows: list[int], columns: list[int]) -> np.ndarray:
        """Those fields' blocks of S = U + Uᵀ, where the pair term is xᵀUx."""
        dims, matrices = self.embedding.dims, self._matrices

        def part(f: int, g: int) -> np.ndarray:
            if (g, f) in matrices:
                return matrices[g, f]
            return matrices[f, g].T if (f, g) in matrices else np.zeros((dims[f], dims[g]), np.float32)

        return np.block([[part(f, g) for g in columns] for f in rows]).astype(np.float32)


def structure_of(model: keras.Model) -> Structure | None:
    """The model's parts if it is wired as a shallow builder wires it, whoever built it."""
    holder = next((layer for layer in model.layers if isinstance(layer, FieldInputs)), None)
    rest = [layer for layer in model.layers if layer is not holder and not isinstance(layer, keras.layers.InputLayer)]
    roles = {_role(layer): layer for layer in rest}
    if holder is None or None in roles or len(roles) < len(rest) or "head" not in roles:
        return None
    found = Structure(**{str(role): layer for role, layer in roles.items()})
    terms = [layer for layer in (found.feature_linear, found.field_linear, found.pairs) if layer]
    for layer in (*terms, *([found.embedding] if found.embedding else [])):
        feeder = holder if isinstance(layer, TableLayer | layers.Poly2Interaction) else found.embedding
        if feeder is None or _identities(layer.input) != _identities(feeder.output):
            return None
    summed = sorted(_identities(found.head.input)) == sorted(_identities([term.output for term in terms]))
    if not summed or _identities(model.outputs) != _identities(found.head.output):
        return None
    return replace(found, pairs=compact(found.pairs))


def quadratic_structure(model: keras.Model, purpose: str) -> Structure:
    encoder_of(model)
    found = structure_of(model)
    if found is None or not found.is_quadratic:
        raise ValueError(
            f"{purpose} needs a model that is a quadratic form of its embeddings, as fm, fwfm, fvfm and fmfm are "
            f'(without activation or order=3). "{model.name}" is not.'
        )
    return found


def _role(layer: Any) -> str | None:
    if isinstance(layer, PairLayer):
        return "pairs" if layer.reduce and getattr(layer, "is_quadratic", True) else None
    return {
        layers.ClickProbability: "head",
        layers.FieldEmbedding: "embedding",
        layers.FieldAwareEmbedding: "embedding",
        layers.FeatureLinear: "feature_linear",
        layers.FieldLinear: "field_linear",
    }.get(type(layer))


def _identities(tensors: Any) -> list[int]:
    return [id(tensor) for tensor in keras.tree.flatten(tensors)]
