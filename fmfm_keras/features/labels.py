"""`Label`: a column that the model predicts."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fmfm_keras.sources.values import labels, numbers
from fmfm_keras.sources.values.cells import Column

type Class = str | int | float | bool


@dataclass(frozen=True, repr=False)
class Label:
    """A column to predict. A plain name in its place is a binary label that every row must have.

    Args:
        name: The column.
        kind: "binary"; "rate" for a share from 0 to 1, whose impressions are the schema's `weight`; or "number".
        positive: The value, or a list of values, that counts as 1. Any other counts as 0.
        given: A binary column. The label is read only where that is 1, and the model predicts it under that
            condition, as in P(bought | click).
        entire_space: With `given`, `train` takes ESMM's loss (Ma et al. 2018): that of P(click) · P(bought | click),
            over all rows. By default it takes that of P(bought | click) over the clicked rows.
        loss_weight: Multiplies the label's loss. A number's loss is scaled by its variance first.
        may_be_missing: Whether an empty cell leaves the label out for that row. Otherwise it is an error.
    """

    name: str
    _: KW_ONLY
    kind: str = "binary"
    positive: Class | Sequence[Class] | None = None
    given: str | None = None
    entire_space: bool = False
    loss_weight: float = 1.0
    may_be_missing: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f'A label takes its column\'s name: Label("click"), not {self.name!r}.')
        if isinstance(self.positive, list | set | range):
            object.__setattr__(self, "positive", tuple(self.positive))
        if self.kind not in ("binary", "rate", "number"):
            raise ValueError(f'{self!r}: kind must be "binary", "rate" or "number".')
        if self.positive is not None and not (self.is_binary and self.positive_classes):
            raise ValueError(f'{self!r}: positive names the class that is 1 in a binary label, as in positive="yes".')
        if self.entire_space and not (self.given and self.is_binary):
            raise ValueError(f'{self!r}: entire_space is for a binary label with a condition, as in given="click".')
        if not 0 < self.loss_weight < math.inf:
            raise ValueError(f"{self!r}: loss_weight must be a number above 0.")

    @classmethod
    def of(cls, label: str | Label | Mapping[str, Any]) -> Label:
        """From a plain name, or from what `stored` gives."""
        if isinstance(label, str):
            return cls(label, may_be_missing=False)
        return label if isinstance(label, Label) else cls(**label)

    def stored(self) -> str | dict[str, Any]:
        """Without `entire_space` unless it is set, which leaves the digests of earlier format versions as they are."""
        options = {name: value for name, value in dataclasses.asdict(self).items() if name != "entire_space" or value}
        return self.name if self == Label.of(self.name) else options

    @property
    def is_binary(self) -> bool:
        return self.kind == "binary"

    @property
    def is_probability(self) -> bool:
        """Whether its prediction lies between 0 and 1, and is measured by log loss and AUC."""
        return self.kind != "number"

    @property
    def has_gaps(self) -> bool:
        return self.may_be_missing or self.given is not None

    @property
    def positive_classes(self) -> list[str]:
        classes = self.positive if isinstance(self.positive, tuple) else (self.positive,)
        return [str(value) for value in classes]

    def means_the_same_as(self, other: Label) -> bool:
        """Whether two models that predict these can be compared. One of them may have read 0 and 1 for the classes."""
        classes = [set(label.positive_classes) for label in (self, other) if label.positive is not None]
        is_same_column = (self.name, self.given, self.is_probability) == (other.name, other.given, other.is_probability)
        return is_same_column and all(own == classes[0] for own in classes)

    def read(self, column: Column, negatives: dict[str, float]) -> np.ndarray:
        """As float32, with NaN for missing. `negatives` remembers whether each column writes 0 or -1."""
        if self.kind == "number":
            values = numbers.numbers(column)
        elif self.kind == "rate":
            values = labels.rates(column)
        elif self.positive is not None:
            values = labels.classes(column, self.positive_classes)
        else:
            values = labels.binary(column, negatives)
        if not self.may_be_missing and (is_missing := np.isnan(values)).any():
            raise column.error(
                int(np.argmax(is_missing)),
                f'an empty cell is not a label. Fill it in, or let it be missing with fk.Label("{self.name}").',
            )
        return values

    def lacking(self, lowest: float, highest: float) -> str | None:
        """What rows whose values have this range lack to learn from, if anything."""
        if not self.is_probability:
            return None if lowest < highest else "differs from the others"
        if not lowest < 1:
            return "is 0" if self.is_binary else "is below 1"
        return None if highest > 0 else "is 1" if self.is_binary else "is above 0"

    def __repr__(self) -> str:
        options = [(option, getattr(self, option.name)) for option in dataclasses.fields(self)[1:]]
        changed = [f"{option.name}={value!r}" for option, value in options if value != option.default]
        return f"Label({', '.join([repr(self.name), *changed])})"


type Labels = str | Label | Sequence[str | Label]
"""What `label=` takes."""


def as_labels(label: Labels) -> tuple[Label, ...]:
    given = tuple(label) if isinstance(label, list | tuple) else (label,)
    if not given or not all(isinstance(each, str | Label | Mapping) for each in given):
        raise ValueError(
            f'label takes a column\'s name, an fk.Label or a list of those, as in label="click", not {label!r}.'
        )
    return tuple(Label.of(each) for each in given)


def conditions_of(label: Label, all_labels: Sequence[Label]) -> list[Label]:
    """The label that `label` is given, the one that that is given, and so on. The outermost comes first."""
    by_name, chain = {each.name: each for each in all_labels}, [label]
    while (given := chain[0].given) is not None:
        condition = by_name.get(given) or Label(given)
        if condition in chain or not condition.is_binary:
            raise ValueError(f"{label!r}: given must name another binary column, which does not depend on this one.")
        chain.insert(0, condition)
    return chain[:-1]
