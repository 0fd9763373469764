"""Starts a field's embeddings from a table of vectors."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import sources
from fmfm_keras.core.walk import walk
from fmfm_keras.errors import DataError
from fmfm_keras.features import FieldEncoder, encoder_of
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.layers import FieldLinear
from fmfm_keras.layers.table_layer import Dims, TableLayer
from fmfm_keras.models.embeddings import embedding_tables, tokens_of, vocabulary_number
from fmfm_keras.sources import Request, Source
from fmfm_keras.sources.file_reader import read_file
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats import word_vectors
from fmfm_keras.sources.joining import FEWEST_MATCHES
from fmfm_keras.sources.reader import parts_of
from fmfm_keras.sources.values import cells, unicode_forms, vectors
from fmfm_keras.sources.values.cells import Column

_WIDEST_FOR_ALL = 64  # with wider vectors, the other fields keep the usual size

# The typical length that vectors start with. The penalty and the first steps wipe out short ones before the other
# fields have learned to use them. But where two fields both have vectors, long ones make their dot product huge.
_LENGTH_FOR_ONE_FIELD = 8.0
_LENGTH_FOR_SEVERAL_FIELDS = 2.0


@dataclass(frozen=True)
class TokenVectors:
    """Distinct tokens, and a `(tokens, size)` matrix."""

    tokens: pa.Array
    vectors: np.ndarray

    @classmethod
    def read(cls, source: Source) -> TokenVectors:
        request = Request(("token", "vector"))
        parts = [
            read_file(part, request, word_vectors.read) if isinstance(part, File) else part for part in parts_of(source)
        ]
        tokens, matrices, size = [], [], 0
        for batch in sources.not_empty(sources.read(parts, request), source):
            column = Column.of(batch, "vector")
            size = size or max(vectors.first_size(column), 1)
            matrices.append(vectors.vectors(column, size))
            if (is_lacking := np.isnan(matrices[-1]).any(axis=1)).any():
                raise column.error(int(np.argmax(is_lacking)), "a number is missing. Leave the token out instead.")
            tokens.append(cells.as_text(Column.of(batch, "token")).dictionary_decode())
        written = pa.concat_arrays(tokens)
        counts = written.value_counts()
        if len(counts) < len(written):
            twice = counts.field("values")[int(np.argmax(counts.field("counts")))].as_py()
            raise DataError(
                f"There are several vectors for the token {twice!r} in {sources.name_of(source)}. Keep one."
            )
        # Of spellings that are one token, as a list of words has in "true" and "True", the first counts.
        coded = unicode_forms.composed(cells.canonical(written)).dictionary_encode()
        return cls(coded.dictionary, np.concatenate(matrices)[np.unique(coded.indices, return_index=True)[1]])

    @property
    def size(self) -> int:
        return int(self.vectors.shape[1])

    def digest(self) -> str:
        return hashlib.sha256("\n".join(self.tokens.to_pylist()).encode() + self.vectors.tobytes()).hexdigest()


type Pretrained = Mapping[str, TokenVectors]
"""By the name of a field."""


def frozen_fields(freeze: bool | Sequence[str], pretrained: Pretrained) -> list[str]:
    """From `train`'s argument."""
    if isinstance(freeze, bool):
        names = list(pretrained) if freeze else []
    else:
        names = [freeze] if isinstance(freeze, str) else list(freeze)
    if not set(names) <= set(pretrained) or (freeze is True and not pretrained):
        raise ValueError(f"freeze takes True or some of the fields in pretrained=, {list(pretrained)}.")
    return names


def with_pretrained_tokens(encoder: FieldEncoder, pretrained: Pretrained) -> FieldEncoder:
    """A token that has a vector gets an id, even if the training data lacks it."""
    vocabularies = dict(encoder.vocabularies)
    for field, given in pretrained.items():
        known, owner = tokens_of(encoder, field), encoder.schema.vocabulary_names[field]
        new = given.tokens.filter(pc.invert(pc.is_in(given.tokens, known)))
        counts = np.pad(vocabularies[owner].counts, (0, len(new)))
        vocabularies[owner] = replace(vocabularies[owner], counts=counts, tokens=pa.concat_arrays([known, new]))
    return FieldEncoder(encoder.schema, vocabularies, encoder.totals, encoder.conventions) if pretrained else encoder


def fitting_dims(model: keras.Model, pretrained: Pretrained) -> Dims | None:
    """The `embedding_dim` with which the model's builder makes rows of the vectors' sizes. None if it has done so."""
    if not pretrained:
        return None
    encoder, table = encoder_of(model), embedding_tables(model)[0]
    widths = dict(zip(encoder.layout.names, table.widths))
    if all(given.size == widths.get(field) for field, given in pretrained.items()):
        return None
    vectors_per_row, owners = table.widths[0] // table.dims[0], encoder.schema.vocabulary_names
    dims = {owners[field]: max(given.size // vectors_per_row, 1) for field, given in pretrained.items()}
    if len(set(dims.values())) == 1 and max(dims.values()) <= _WIDEST_FOR_ALL:
        return max(dims.values())
    built_dims = table.embedding_dims()
    return {name: dims.get(owner, built_dims[name]) for name, owner in owners.items()}


def start_from(
    model: keras.Model, pretrained: Pretrained, frozen: Collection[str], earlier: FieldEncoder | None
) -> None:
    """Write the vectors into the model's tables, all multiplied by one factor.

    In a frozen table, a token that has no vector gets their mean. In any other table, the tokens of a warm start's
    `earlier` encoder keep what they have learned.
    """
    encoder = encoder_of(model)
    owners = encoder.schema.vocabulary_names
    given_owners = {owners.get(field) for field in pretrained}
    is_alone = sum(owner in given_owners for owner in owners.values()) == 1  # a history has its item's vectors too
    start_length = _LENGTH_FOR_ONE_FIELD if is_alone else _LENGTH_FOR_SEVERAL_FIELDS
    for field, given in pretrained.items():
        known, number, tables = tokens_of(encoder, field), vocabulary_number(encoder, field), embedding_tables(model)
        widths = [table.lookup.widths[number] for table in tables]
        if sum(widths) != given.size:
            raise ValueError(
                f'The vectors of pretrained["{field}"] have {given.size} numbers, and the model\'s have {sum(widths)}. '
                "Set embedding_dim to fit, or join the vectors to the data as an fk.Vector field, which takes any size."
            )
        places = np.append(-1, pc.index_in(known, given.tokens).fill_null(-1))  # of each id, among the given vectors
        is_learned = np.zeros(len(places), bool)
        if earlier and field in earlier.layout.names:
            is_learned[1:] = pc.is_in(known, tokens_of(earlier, field))
        keeps_its_row = is_learned & (field not in frozen)
        _require_coverage(field, given, encoder.vocabulary(field), places >= 0, keeps_its_row)
        scaled = given.vectors * _factor(
            given.vectors, places, is_learned, _rows_of(tables, number, is_learned), start_length
        )
        places[keeps_its_row] = -1
        for table, own in zip(tables, np.split(scaled, np.cumsum(widths)[:-1], axis=1)):
            mean = own.mean(axis=0)
            for ids, rows in table.tables.chunks(number):
                others = mean if field in frozen else rows
                table.tables.write(number, ids, np.where(places[ids, None] >= 0, own[places[ids]], others))
            if field in frozen:
                table.frozen = tuple(dict.fromkeys((*table.frozen, field)))
    if not earlier:
        _zero_linear_weights(model, [owner in given_owners for owner in map(owners.get, encoder.layout.names)])


def _zero_linear_weights(model: keras.Model, has_vectors: Sequence[bool]) -> None:
    """Random weights on such long vectors would make the first predictions wild. The flags are by field."""
    for linear in walk(model, FieldLinear):
        if len(linear.dims) == len(has_vectors):
            linear.kernel.assign(np.where(np.repeat(has_vectors, linear.dims)[:, None], 0, linear.kernel.numpy()))


def _require_coverage(
    field: str, given: TokenVectors, vocabulary: Vocabulary, has_vector: np.ndarray, keeps_its_row: np.ndarray
) -> None:
    """The flags are by id. A warm start may bring vectors for its new tokens alone."""
    assert vocabulary.tokens is not None
    counts = vocabulary.counts * np.append(False, pc.not_equal(vocabulary.tokens, ""))  # without unknown and missing
    if not counts.any():
        return
    share = np.average(has_vector, weights=counts)
    new_counts = counts * ~keeps_its_row
    if share < FEWEST_MATCHES and (not new_counts.any() or np.average(has_vector, weights=new_counts) < FEWEST_MATCHES):
        lacking = vocabulary.tokens[int(np.argmax(counts * ~has_vector)) - 1].as_py()
        raise DataError(
            f'pretrained["{field}"] has a vector for only {share:.0%} of the values of "{field}". It has '
            f"{given.tokens[0].as_py()!r}, and lacks {lacking!r}. Write the ids alike in both, or add the vectors."
        )


def _factor(
    vectors: np.ndarray, places: np.ndarray, is_learned: np.ndarray, learned_rows: np.ndarray, start_length: float
) -> float:
    """Gives the vectors the length of the rows that a warm start has learned, or else `start_length`.

    Where it can, it compares the same tokens, so that a frozen table gets the factor that it had.
    """
    learned_places = places[is_learned]
    if (has_vector := learned_places >= 0).any():
        vectors, learned_rows = vectors[learned_places[has_vector]], learned_rows[has_vector]
    wanted, own = _typical_length(learned_rows) or start_length, _typical_length(vectors)
    return wanted / own if own else 1.0


def _rows_of(tables: list[TableLayer], vocabulary: int, is_wanted: np.ndarray) -> np.ndarray:
    return np.hstack(
        [np.vstack([rows[is_wanted[ids]] for ids, rows in table.tables.chunks(vocabulary)]) for table in tables]
    )


def _typical_length(rows: np.ndarray) -> float:
    """The root of the mean squared length, or 0 for no rows."""
    return float(np.sqrt(np.einsum("ij,ij->", rows, rows, dtype=np.float64) / max(len(rows), 1)))
