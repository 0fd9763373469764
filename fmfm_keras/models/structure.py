"""The parts of a model whose logit is a bias, linear terms and one pair term."""

import functools
from dataclasses import dataclass, replace

import keras
import numpy as np

from fmfm_keras.core.protocol import Role, role_of
from fmfm_keras.features.model_metadata import encoder_of
from fmfm_keras.layers.field_pairs import Pair
from fmfm_keras.models.wiring import Outputs, by_label


@dataclass
class Structure:
    """The layers of a shallow model. Those that it lacks are None.

    It has `pairs` of embeddings or `crosses` of features, not both.
    """

    head: keras.layers.Layer
    embedding: keras.layers.Layer = None
    feature_linear: keras.layers.Layer = None
    field_linear: keras.layers.Layer = None
    pairs: keras.layers.Layer = None
    crosses: keras.layers.Layer = None

    @property
    def is_quadratic(self) -> bool:
        return self.pairs is not None and self.pairs.is_bilinear

    @functools.cached_property
    def _matrices(self) -> dict[Pair, np.ndarray]:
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
    """`own_structure`, without the pairs that were pruned."""
    found = own_structure(model)
    return found and replace(found, pairs=found.pairs and (found.pairs.compacted() or found.pairs))


def own_structure(model: keras.Model) -> Structure | None:
    """The model's parts if it is wired as a shallow builder wires it, whoever built it."""
    layers = [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]
    carriers = [layer for layer in layers if role_of(layer) is Role.FEATURES]
    rest = [layer for layer in layers if layer not in carriers]
    by_role = {role_of(layer): layer for layer in rest}
    if not carriers or len(by_role) < len(rest) or Role.HEAD not in by_role or None in by_role:
        return None
    found = Structure(**{role.name.lower(): layer for role, layer in by_role.items() if role})

    def reads_embeddings(layer: keras.layers.Layer) -> bool:
        return found.embedding is not None and identities(layer.input) == identities(found.embedding.output)

    terms = [layer for layer in (found.feature_linear, found.field_linear, found.pairs, found.crosses) if layer]
    summed = [term.output for term in terms]
    is_wired = (
        all(
            reads_features(layer, carriers[0])
            for layer in (found.embedding, found.feature_linear, found.crosses)
            if layer
        )
        and all(reads_embeddings(layer) for layer in (found.field_linear, found.pairs) if layer)
        and sorted(identities(found.head.input)) == sorted(identities(summed))
        and identities(model.outputs) == identities(found.head.output)
    )
    return found if is_wired and not (found.pairs and found.crosses) else None


def structures_of(model: keras.Model) -> dict[str, Structure] | None:
    """`structure_of` for each label, if all have one."""
    encoder_of(model)
    outputs = by_label(model, model.output)
    alone = [model] if len(outputs) == 1 else [keras.Model(model.input, output) for output in outputs.values()]
    found = {label: structure for label, part in zip(outputs, alone) if (structure := structure_of(part))}
    return found if len(found) == len(outputs) else None


def are_quadratic(structures: dict[str, Structure] | None) -> bool:
    """Whether every label is a quadratic form of the same embeddings."""
    parts = list((structures or {}).values())
    return bool(parts) and all(part.is_quadratic and part.embedding is parts[0].embedding for part in parts)


def quadratic_structures(model: keras.Model, purpose: str) -> list[Structure]:
    """One for each label."""
    if not (found := structures_of(model)) or not are_quadratic(found):
        raise ValueError(
            f"{purpose} needs a model that is a quadratic form of its embeddings, as fm, fwfm, fvfm and fmfm are "
            f'(without activation or order=3). "{model.name}" is not.'
        )
    return list(found.values())


def reads_features(layer: keras.layers.Layer, input_layer: keras.layers.Layer) -> bool:
    """Whether it takes that layer's output as it is. It may be given each field's features by name too."""
    features = identities(input_layer.output)
    return [place for place in identities(layer.input) if place in features] == features


def identities(tensors: Outputs) -> list[int]:
    return [id(tensor) for tensor in keras.tree.flatten(tensors)]
