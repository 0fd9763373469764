"""`FieldLayout`: all that a layer needs to know of the fields. It holds no token."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import keras
import numpy as np

from fmfm_keras.tensor import Tensor

type Features = dict[str, Tensor]
"""A batch as the model sees it.

`ids` is int32 `(batch, fields)` for the single-valued fields, each counting from its own 0. Where one of those
has values, `values` is float32 of the same shape. List field number f has `list<f>_ids` and `list<f>_values`,
`(batch, longest)`, padded with value 0. A vector has an id, which says whether it is present, and its numbers in
`vector<f>`, `(batch, size)`.
"""


def list_keys(number: int) -> tuple[str, str]:
    return f"list{number}_ids", f"list{number}_values"


def vector_key(number: int) -> str:
    return f"vector{number}"


@dataclass(frozen=True)
class InputSpec:
    """One tensor of the features, of shape `(batch, width)`. A list's width is None, as it varies by batch."""

    key: str
    dtype: str
    width: int | None

    @property
    def holds_ids(self) -> bool:
        return self.dtype == "int32"


@dataclass(frozen=True)
class FieldSpec:
    """One of the model's fields.

    Attributes:
        name: Its name.
        number: Its place among all the model's fields.
        vocabulary: Which of the layout's vocabularies it looks up.
        valued: Whether a number multiplies its embedding.
        listed: Whether it has any number of features a row.
        vector_size: For a vector, its numbers.
        attended_by: For a history, the number of the field that attends to it.
        attention: And the kind of that attention.
    """

    name: str
    number: int
    vocabulary: int
    valued: bool = False
    listed: bool = False
    vector_size: int = 0
    attended_by: int | None = None
    attention: str = "cosine"

    def get_config(self) -> dict[str, Any]:
        """The last three stand only where they are used, which leaves earlier format versions' digests as they are."""
        config = asdict(self)
        if not self.vector_size and self.attended_by is None:
            del config["vector_size"], config["attended_by"]
        if self.attention == "cosine":
            del config["attention"]
        return config

    @property
    def plain(self) -> bool:
        """Whether every row has exactly one of its embeddings, unscaled."""
        return not (self.valued or self.listed)


@dataclass(frozen=True)
class FieldLayout:
    """The fields and the sizes of their vocabularies; also, where known, each id's count in `rows` rows."""

    fields: tuple[FieldSpec, ...]
    sizes: tuple[int, ...]
    counts: tuple[np.ndarray, ...] | None = field(default=None, compare=False, repr=False)
    rows: float = field(default=0.0, compare=False)

    @classmethod
    def of(cls, fields: Fields) -> FieldLayout:
        """From an encoder, a layout, its config, or a list of vocabulary sizes."""
        fields = getattr(fields, "layout", fields)
        if isinstance(fields, FieldLayout):
            return fields
        if isinstance(fields, dict) and "sizes" in fields:
            return cls(tuple(FieldSpec(**spec) for spec in fields["fields"]), tuple(fields["sizes"]))
        if not isinstance(fields, list | tuple | np.ndarray) or not len(fields) or min(fields) < 1:
            raise ValueError(
                f"The fields are a FieldEncoder, or each field's number of ids, as in [1000, 50, 7]; got {fields!r}."
            )
        return cls(tuple(FieldSpec(f"field{f}", f, f) for f in range(len(fields))), tuple(map(int, fields)))

    def penalty_weights(self) -> list[np.ndarray]:
        """A looked-up row v adds l2 · weight · ‖v‖², where its weight is the examples in the data over its count."""
        return [self.rows / np.maximum(part, 1) for part in self.counts or ()]

    def get_config(self) -> dict[str, Any]:
        return {"fields": [spec.get_config() for spec in self.fields], "sizes": list(self.sizes)}

    def select(self, numbers: Sequence[int]) -> FieldLayout:
        """The layout of features that hold only some fields."""
        return replace(self, fields=tuple(spec for spec in self.fields if spec.number in numbers))

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.fields]

    @property
    def singles(self) -> list[FieldSpec]:
        return [spec for spec in self.fields if not spec.listed]

    @property
    def lists(self) -> list[FieldSpec]:
        return [spec for spec in self.fields if spec.listed]

    @property
    def vectors(self) -> list[FieldSpec]:
        return [spec for spec in self.fields if spec.vector_size]

    @property
    def histories(self) -> list[FieldSpec]:
        return [spec for spec in self.fields if spec.attended_by is not None]

    @property
    def input_specs(self) -> list[InputSpec]:
        specs = [InputSpec("ids", "int32", len(self.singles))] if self.singles else []
        if any(spec.valued for spec in self.singles):
            specs.append(InputSpec("values", "float32", len(self.singles)))
        for spec in self.lists:
            ids_key, values_key = list_keys(spec.number)
            specs += [InputSpec(ids_key, "int32", None), InputSpec(values_key, "float32", None)]
        return specs + [InputSpec(vector_key(spec.number), "float32", spec.vector_size) for spec in self.vectors]

    def inputs(self) -> Features:
        """A `keras.Input` for each tensor of the features."""
        return {spec.key: keras.Input((spec.width,), dtype=spec.dtype, name=spec.key) for spec in self.input_specs}


class HasLayout(Protocol):
    layout: FieldLayout


type Fields = HasLayout | FieldLayout | Sequence[int] | dict[str, Any]
"""What a table layer is built on: an encoder, a layout or its config, or each field's number of ids."""
