"""The kinds of field. Each says what its column means, and how to read it as its raw type."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults, limits
from fmfm_keras.sources import Batch, cells
from fmfm_keras.sources.cells import Column
from fmfm_keras.sources.numbers import numbers
from fmfm_keras.sources.timestamps import timestamps


@dataclass(frozen=True, repr=False)
class Field:
    """A column of the source, and the field or fields that the model makes of it."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f'A field takes its column\'s name: {type(self).__name__}("user"), not {self.name!r}.')

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def field_names(self) -> tuple[str, ...]:
        return (self.name,)

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        """The field's columns, in their raw types."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **dataclasses.asdict(self)}

    def __repr__(self) -> str:
        options = [(option, getattr(self, option.name)) for option in dataclasses.fields(self)[1:]]
        changed = [f"{option.name}={value!r}" for option, value in options if value != option.default]
        return f"{type(self).__name__}({', '.join([repr(self.name), *changed])})"

    def _check_count(self, option: str, least: int = 1) -> None:
        value = getattr(self, option)
        if value is not None and not (isinstance(value, int) and least <= value <= limits.MAX_VOCABULARY):
            raise ValueError(f"{self!r}: {option} must be a whole number from {least} to {limits.MAX_VOCABULARY:,}.")

    def _check_choice(self, option: str, *choices: str) -> None:
        if getattr(self, option) not in choices:
            raise ValueError(f"{self!r}: {option} must be one of {', '.join(map(repr, choices))}.")


@dataclass(frozen=True, repr=False)
class TokenField(Field):
    """What `Categorical` and `MultiValued` share."""

    _: KW_ONLY
    min_count: int = defaults.MIN_COUNT
    max_size: int | None = None
    hash_buckets: int | None = None
    share: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("min_count", "max_size", "hash_buckets"):
            self._check_count(option)
        if self.hash_buckets and self.max_size:
            raise ValueError(f"{self!r}: a hashed field has no vocabulary to cap. Leave out max_size.")
        if self.share and (self.hash_buckets or self.max_size or self.min_count != defaults.MIN_COUNT):
            raise ValueError(f'{self!r}: the vocabulary is that of "{self.share}", so set its options there.')


@dataclass(frozen=True, repr=False)
class Categorical(TokenField):
    """One category a row, read as text: `007` is not `7`, and "" is the category "missing".

    Args:
        name: The column.
        min_count: Tokens seen fewer times become the field's "unknown".
        max_size: Keep only so many tokens, the most frequent.
        hash_buckets: Hash the tokens into so many rows, in place of a vocabulary.
        share: The name of a field whose vocabulary and embeddings this one uses.
    """

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        return {self.name: cells.categories(Column.of(batch, self.name))}


@dataclass(frozen=True, repr=False)
class MultiValued(TokenField):
    """Any number of categories a row, from a delimited string or a column of lists.

    It takes the options of `Categorical` too.

    Args:
        name: The column.
        separator: Between the items of a string. Served models take the string form.
        weights: A second column, with a number for each item.
        pooling: "mean" divides by the sum of the weights' sizes, "sqrtn" by their Euclidean norm,
            "sum" by nothing.
    """

    _: KW_ONLY
    separator: str = "|"
    weights: str | None = None
    pooling: str = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("pooling", "mean", "sum", "sqrtn")
        if not self.separator:
            raise ValueError(f'{self!r}: the separator must not be empty. Write separator="|".')

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name, self.weights) if self.weights else (self.name,)

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        tokens = cells.lists(Column.of(batch, self.name), self.separator)
        if not self.weights:
            return {self.name: tokens}
        column = Column.of(batch, self.weights)
        if not column.is_list or column.lengths().max() <= 1:
            column = dataclasses.replace(column, array=cells.split(cells.as_text(column), self.separator))
        expected, given = cells.list_lengths(cells.split(tokens, self.separator)), column.lengths()
        if (unequal := (expected != given).nonzero()[0]).size:
            row = unequal[0]
            raise column.error(row, f'{given[row]} weights for the {expected[row]} items of "{self.name}".')
        values = pa.array(numbers(column.items()), from_pandas=True)
        if values.null_count:
            raise column.items().error(pc.index(values.is_null(), True).as_py(), "a weight is missing.")
        distinct = values.dictionary_encode()
        weights = cells.joined(
            column, cells.with_values(distinct, distinct.dictionary.cast(pa.string())), self.separator
        )
        return {self.name: tokens, self.weights: weights}


@dataclass(frozen=True, repr=False)
class Numeric(Field):
    """A quantity. NaN or an empty cell is "missing", which has an embedding of its own.

    Args:
        name: The column.
        encoding: "quantile" makes buckets with equal numbers of rows. "log_squared" is the paper's:
            a count x above 2 falls in bucket ceil(ln(x)² + 1). "scaled" multiplies one embedding by
            the standardised value, clipped to ±5.
        buckets: The most quantile buckets.
        min_count: Log-squared buckets, and "missing", become "unknown" if seen fewer times.
    """

    _: KW_ONLY
    encoding: str = "quantile"
    buckets: int = defaults.BUCKETS
    min_count: int = defaults.MIN_COUNT

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("encoding", "quantile", "log_squared", "scaled")
        self._check_count("buckets", 2)
        self._check_count("min_count")

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        return {self.name: pa.array(numbers(Column.of(batch, self.name)))}


@dataclass(frozen=True, repr=False)
class Timestamp(Field):
    """A moment, as the fields `<name>_weekday` and `<name>_hour`: in UTC where it has an offset, else as written.

    Args:
        name: The column.
        format: For values that are not ISO 8601: a `strptime` format, or "epoch", "epoch_ms", "epoch_us"
            or "epoch_ns". Served models take ISO 8601.
    """

    _: KW_ONLY
    format: str | None = None

    @property
    def field_names(self) -> tuple[str, ...]:
        return (f"{self.name}_weekday", f"{self.name}_hour")

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        return {self.name: timestamps(Column.of(batch, self.name), self.format)}


def field_from_dict(options: dict[str, Any]) -> Field:
    kinds = {kind.__name__: kind for kind in (Categorical, MultiValued, Numeric, Timestamp)}
    rest = dict(options)
    if (kind := rest.pop("kind", None)) not in kinds:
        raise ValueError(f'A field\'s "kind" must be one of {", ".join(kinds)}, got {kind!r}.')
    return kinds[kind](**rest)
