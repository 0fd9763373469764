"""The features of each field by itself, for a user's own layers."""

from typing import Any

import keras
from keras import ops

from fmfm_keras.core.layout import Features, FieldLayout, list_keys, vector_key
from fmfm_keras.core.protocol import Role, register
from fmfm_keras.layers.base import BaseLayer


@register
class FeaturesByName(BaseLayer):
    """Gives a field's ids under its name, and its values, if it has any, under `<name>.values`.

    They are `(batch,)`, or for a list `(batch, longest)`, where the padding has the value 0. A vector's values are
    its standardised numbers, `(batch, size)`.

    Args:
        fields: For each field its name, whether it is a list, and whether it has values.
        vectors: The size of each vector, by its name.
    """

    role = Role.FEATURES

    def __init__(
        self, fields: list[tuple[str, bool, bool]], vectors: dict[str, int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.fields = tuple((name, listed, valued) for name, listed, valued in fields)
        self.vectors = dict(vectors or {})

    @classmethod
    def of(cls, layout: FieldLayout) -> FeaturesByName:
        fields = [(spec.name, spec.listed, spec.valued) for spec in layout.fields]
        return cls(fields, {spec.name: spec.vector_size for spec in layout.vectors}, name="fields_by_name")

    def call(self, features: Features) -> Features:
        named, column = {}, 0
        for number, (name, listed, valued) in enumerate(self.fields):
            if listed:
                named[name], named[f"{name}.values"] = (ops.copy(features[key]) for key in list_keys(number))
                continue
            named[name] = features["ids"][:, column]
            if valued:
                named[f"{name}.values"] = features["values"][:, column]
            if name in self.vectors:
                named[f"{name}.values"] = ops.copy(features[vector_key(number)])
            column += 1
        return named

    def compute_output_spec(self, features: Features) -> Features:
        named = {}
        for name, listed, valued in self.fields:
            shape = (None, None) if listed else (None,)
            named[name] = keras.KerasTensor(shape, "int32")
            if listed or valued:
                named[f"{name}.values"] = keras.KerasTensor(shape, "float32")
            if name in self.vectors:
                named[f"{name}.values"] = keras.KerasTensor((None, self.vectors[name]), "float32")
        return named

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fields": [list(field) for field in self.fields], "vectors": dict(self.vectors)}
