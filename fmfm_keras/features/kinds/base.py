"""`Field`: what every kind of field does. A new kind overrides `vocabulary_size` and `encode`, at the least."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from fmfm_keras import limits
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Raw
from fmfm_keras.features.labels import Label
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.features.token_vocabularies import TokenVocabularies
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Batch, Conventions
from fmfm_keras.sources.tensors import raw_tensor, to_tensor
from fmfm_keras.sources.values import cells
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.numbers import numbers
from fmfm_keras.tensor import Tensor
from fmfm_keras.workers import WorkerGroup

_KINDS: dict[str, type[Field]] = {}


@dataclass(frozen=True)
class Learning:
    """What the learners of one pass over the data share.

    Attributes:
        tokens: Counts the tokens of all fields.
        earlier: The vocabularies of the encoder that is being extended, if any.
        conventions: How text is read.
        fields: Those of the schema.
        labels: Likewise.
        example_key: The fields that tell one example from another.
        counts_labels: False where the model will not train on these rows, and so must not know their labels.
        id_counts: By a vocabulary's name, the count of each id, where the ids need no learning.
    """

    tokens: TokenVocabularies
    earlier: Mapping[str, Vocabulary]
    conventions: Conventions
    fields: Sequence[Field]
    labels: Sequence[Label]
    example_key: tuple[str, ...]
    counts_labels: bool
    id_counts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


class Learner:
    """Takes the batches of the training data for one field."""

    can_pool: ClassVar[bool] = False
    """Whether several workers may each give it their own rows. Otherwise it gets the rows of all."""

    def pool(self, workers: WorkerGroup) -> None:
        """For one that `can_pool`: take in what the other workers have learned, apart from the shared counts."""

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        """`weights` are the examples' weights, if the schema has them."""
        raise NotImplementedError

    def vocabularies(self) -> dict[str, Vocabulary]:
        """Those that it has learned, besides any that it left to the shared counts in `Learning`."""
        return {}


@dataclass(frozen=True, repr=False)
class Field:
    """A column of the source, and the field or fields that the model makes of it.

    A kind is a frozen dataclass whose options JSON can hold. Files name it by its class, which must be imported
    before they are loaded.
    """

    name: str

    raw_type: ClassVar[str] = "string"
    """What a server takes: "string" or "float32"."""
    holds_ids: ClassVar[bool] = False
    """Whether its column has one category a row, and so may name an item."""
    tells_time: ClassVar[bool] = False
    """Whether its column holds timestamps."""

    def __init_subclass__(cls) -> None:
        if _KINDS.get(cls.__name__, cls).__module__ != cls.__module__:
            raise TypeError(f"There is a kind of field called {cls.__name__} already. Choose another name.")
        _KINDS[cls.__name__] = cls

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f'A field takes its column\'s name: {type(self).__name__}("user"), not {self.name!r}.')

    # What it is

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def borrowed_columns(self) -> tuple[str, ...]:
        """The columns of other fields that it reads too."""
        return ()

    @property
    def training_columns(self) -> tuple[str, ...]:
        """Further columns, which only labelled rows need. They come as the source has them."""
        return ()

    @property
    def field_names(self) -> tuple[str, ...]:
        """The model's fields that it makes."""
        return (self.name,)

    @property
    def is_valued(self) -> bool:
        """Whether a number multiplies its embedding."""
        return False

    @property
    def item_separator(self) -> str | None:
        """For a list, what stands between the items of its raw string."""
        return None

    @property
    def vector_size(self) -> int:
        """For a vector, how many numbers its raw value has. Their projection is added to its id's embedding."""
        return 0

    attention = "cosine"
    """The kind of attention, for a list that is `attended_by` a field."""

    @property
    def attended_by(self) -> str | None:
        """For a list that is pooled by attention, the field that attends to it."""
        return None

    @property
    def shares_with(self) -> str | None:
        """The field whose vocabulary and embeddings it uses, if not its own."""
        return None

    @property
    def can_be_shared(self) -> bool:
        return False

    def without_columns(self, names: Sequence[str]) -> Self:
        """The field, once a warm start has dropped these columns, which it may have borrowed."""
        return self

    def by_time(self, column: str, form: str | None) -> Self:
        """The field in a run whose rows have their order in time from this column, in this format."""
        return self

    def check_in(self, fields: Sequence[Field], labels: Sequence[str]) -> None:
        """Raise if it does not fit a schema of these fields and labels."""

    # Reading and learning

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        """The field's columns in their raw type: dictionary-encoded strings, or float32."""
        columns = {name: Column.of(batch, name) for name in self.columns}
        if self.raw_type == "string":
            return {name: cells.as_text(column) for name, column in columns.items()}
        return {name: pa.array(numbers(column)) for name, column in columns.items()}

    def read_request(self, raw: Raw, lookups: Lookups) -> Raw:
        """What `read` does, in TensorFlow ops: the field's columns of a request, as `encode` takes them."""
        return {name: raw[name] for name in (*self.columns, *self.borrowed_columns)}

    def vocabulary_size(self, field_name: str) -> int:
        """The number of ids, where it does not depend on the data. Id 0 stands for "unknown"."""
        raise NotImplementedError(f"{type(self).__name__} must define vocabulary_size, or else learner.")

    def learner(self, learning: Learning) -> Learner:
        return _IdCounter(self, learning)

    # Encoding

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        """The ids of raw values, in TensorFlow ops. Training and the exported model both run them."""
        raise NotImplementedError

    def encode_table(self, table: pa.RecordBatch, lookups: Lookups) -> dict[str, EncodedColumn]:
        """`encode` for the rows of a table, by the names of the model's fields. Equal text is encoded once."""
        if self.raw_type == "string":
            distinct, places = _distinct_rows([table[name] for name in self.columns])
            raw, count = dict(zip(self.columns, map(to_tensor, distinct))), len(distinct[0])
        else:
            raw, count = {name: raw_tensor(table[name]) for name in self.columns}, len(table)
            places = np.arange(count)
        return self._as_columns(self.encode(raw, lookups), count, places)

    def encode_for_training(
        self, table: pa.RecordBatch, lookups: Lookups, fields: Sequence[Field]
    ) -> dict[str, EncodedColumn] | None:
        """`encode_table` for labelled rows, if it must hide their own labels from them. `fields` are the schema's."""
        return None

    def lookup_tables(self, lookups: Lookups) -> list[object]:
        """TensorFlow's lookup tables that `encode` uses besides that of the tokens. An export must hold them."""
        return []

    def _as_columns(self, encoded: Encoded, count: int, places: np.ndarray) -> dict[str, EncodedColumn]:
        """`encoded` is of `count` distinct examples, and `places` has each row's place among those."""

        def by_field(tensor: Tensor | None) -> Sequence[np.ndarray | pa.ListArray | None]:
            if tensor is None:
                return [None] * len(self.field_names)
            if encoded.examples is None:
                return list(np.asarray(tensor).reshape(-1, count).take(places, axis=1))
            offsets = np.searchsorted(np.asarray(encoded.examples), np.arange(count + 1)).astype(np.int32)
            return [pa.ListArray.from_arrays(offsets, np.asarray(tensor)).take(places)]

        vector = None if encoded.vector is None else np.asarray(encoded.vector)[places]
        parts = zip(self.field_names, by_field(encoded.ids), by_field(encoded.values))
        return {name: EncodedColumn(ids, values, vector) for name, ids, values in parts}

    @classmethod
    def encode_together(cls, fields: Sequence[Self], raw: Raw, lookups: Lookups) -> list[tuple[list[str], Encoded]]:
        """`encode` for several fields of this kind, which a kind may do in fewer ops. Each result has its names."""
        return [(list(field.field_names), field.encode(raw, lookups)) for field in fields]

    @classmethod
    def encode_tables_together(
        cls, fields: Sequence[Self], table: pa.RecordBatch, lookups: Lookups
    ) -> dict[str, EncodedColumn]:
        """The same for `encode_table`."""
        return {name: column for field in fields for name, column in field.encode_table(table, lookups).items()}

    def from_example_integers(self, text: Tensor, lookups: Lookups) -> Tensor | None:
        """The raw values that the integers of a `tf.Example` stand for, if not for their own `text`."""
        return None

    # Checks

    def visible_values(self, table: pa.RecordBatch) -> list[pa.Array]:
        """Its columns, without what the model cannot see. Two examples that agree in these are copies."""
        return [table[name] for name in self.columns]

    def sample_values(self, lookups: Lookups, random: np.random.Generator, count: int) -> dict[str, pa.Array]:
        """Raw values such as requests hold, missing ones too. `export` compares its signatures on them."""
        if self.raw_type == "string":
            choices = pa.array(["", "a", "Some text", "7", "2.5", "a-long_token.with/marks"])
        else:
            choices = pa.array(np.append(random.lognormal(0, 3, 20) * random.choice([-1, 1], 20), [0, np.nan]))
        return {name: choices.take(random.integers(len(choices), size=count)) for name in self.columns}

    def drift(self, table: pa.RecordBatch, encoded: Mapping[str, EncodedColumn], lookups: Lookups) -> str | None:
        """How the values in `table` are unlike those of the training data, if they clearly are."""
        return None

    def unknown_values(self, table: pa.RecordBatch, lookups: Lookups, fields: Mapping[str, Field]) -> str | None:
        """Why nearly none of the values in `table`, a sample of the training data, teach the model, if that is so.

        `fields` are those of the schema, by name.
        """
        return None

    def undeclared_padding(self, table: pa.RecordBatch) -> str | None:
        """For a list, the padding that `table` has and the field would take for items, if there is any."""
        return None

    # Storing and showing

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


class _IdCounter(Learner):
    """Counts the ids of a field whose encoding does not depend on the data."""

    can_pool = True

    def __init__(self, field: Field, learning: Learning) -> None:
        self._field, self._counts = field, learning.id_counts
        self._counts |= {name: np.zeros(field.vocabulary_size(name)) for name in field.field_names}
        vocabularies = {name: Vocabulary(self._counts[name]) for name in field.field_names}
        self._lookups = Lookups(vocabularies, {name: name for name in vocabularies}, learning.conventions)

    def add(self, table: pa.RecordBatch, weights: np.ndarray | None) -> None:
        for name, column in self._field.encode_table(table, self._lookups).items():
            ids, each = column.ids, np.ones(len(table)) if weights is None else weights
            if not isinstance(ids, np.ndarray):
                ids, each = ids.flatten().to_numpy(), np.repeat(each, cells.list_lengths(ids))
            if len(ids) and not 0 <= ids.min() <= ids.max() < len(self._counts[name]):
                raise ValueError(f"{self._field!r} gave ids outside its vocabulary_size, {len(self._counts[name])}.")
            np.add.at(self._counts[name], ids, each)


def _distinct_rows(columns: Sequence[pa.DictionaryArray]) -> tuple[list[pa.Array], np.ndarray]:
    """The columns with each combination of values once, and the place of each row among those."""
    if len(columns) == 1:
        return [columns[0].dictionary], columns[0].indices.to_numpy()

    def combined(codes: np.ndarray, column: pa.DictionaryArray) -> np.ndarray:
        pairs = codes.astype(np.int64) << 32 | column.indices.to_numpy()
        return pa.array(pairs).dictionary_encode().indices.to_numpy()

    places = functools.reduce(combined, columns[1:], columns[0].indices.to_numpy())
    rows = np.zeros(places.max(initial=-1) + 1, np.int64)
    rows[places] = np.arange(len(places))
    return [column.take(rows).dictionary_decode() for column in columns], places


def kind_named(name: object) -> type[Field]:
    if not isinstance(name, str) or name not in _KINDS:
        raise ValueError(
            f'A field\'s "kind" must be one of {", ".join(_KINDS)}, got {name!r}. Import a kind of your own first.'
        )
    return _KINDS[name]


def field_from_dict(options: Mapping[str, Any]) -> Field:
    rest = dict(options)
    return kind_named(rest.pop("kind", None))(**rest)
