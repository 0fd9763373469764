"""Starts a field's embeddings from a table of vectors."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults, sources
from fmfm_keras.errors import DataError
from fmfm_keras.features import FieldEncoder, encoder_of
from fmfm_keras.layers._shared.tables import Dims
from fmfm_keras.models.embeddings import embedding_tables, tokens_of, vocabulary_number
from fmfm_keras.sources import Request, Source, vectors
from fmfm_keras.sources.cells import Column
from fmfm_keras.sources.keys import tokens_in

_WIDEST_FOR_ALL = 64  # with wider vectors, the other fields keep the usual size


@dataclass(frozen=True)
class TokenVectors:
    """Distinct tokens, and a `(tokens, size)` matrix."""

    tokens: pa.Array
    vectors: np.ndarray

    @classmethod
    def read(cls, source: Source) -> TokenVectors:
        tokens, matrices, size = [], [], 0
        for batch in sources.not_empty(sources.read(source, Request(("token", "vector"))), source):
            column = Column.of(batch, "vector")
            size = size or max(vectors.first_size(column), 1)
            matrices.append(vectors.vectors(column, size))
            if (is_lacking := np.isnan(matrices[-1]).any(axis=1)).any():
                raise column.error(int(np.argmax(is_lacking)), "a number is missing. Leave the token out instead.")
            tokens.append(tokens_in(Column.of(batch, "token")).dictionary_decode())
        found = cls(pa.concat_arrays(tokens), np.concatenate(matrices))
        counts = found.tokens.value_counts()
        if len(counts) < len(found.tokens):
            twice = counts.field("values")[int(np.argmax(counts.field("counts")))].as_py()
            raise DataError(
                f"There are several vectors for the token {twice!r} in {sources.name_of(source)}. Keep one."
            )
        return found

    @property
    def size(self) -> int:
        return int(self.vectors.shape[1])

    def digest(self) -> str:
        return hashlib.sha256("\n".join(self.tokens.to_pylist()).encode() + self.vectors.tobytes()).hexdigest()


type Pretrained = Mapping[str, TokenVectors]
"""By the name of a field."""


def with_pretrained_tokens(encoder: FieldEncoder, pretrained: Pretrained) -> FieldEncoder:
    """A token that has a vector gets an id, even if the training data lacks it."""
    vocabularies = dict(encoder.vocabularies)
    for field, given in pretrained.items():
        known, owner = tokens_of(encoder, field), encoder.schema.vocabulary_names[field]
        new = given.tokens.filter(pc.invert(pc.is_in(given.tokens, known)))
        _require_a_match(field, given, known)
        counts = np.pad(vocabularies[owner].counts, (0, len(new)))
        vocabularies[owner] = replace(vocabularies[owner], counts=counts, tokens=pa.concat_arrays([known, new]))
    return FieldEncoder(encoder.schema, vocabularies, encoder.totals, encoder.conventions) if pretrained else encoder


def _require_a_match(field: str, given: TokenVectors, known: pa.Array) -> None:
    if len(known) and not pc.is_in(known, given.tokens).true_count:
        raise DataError(
            f'No token of pretrained["{field}"] is in the data: it has {given.tokens[0].as_py()!r}, and the data has '
            f"{known[0].as_py()!r}. Write the ids alike in both."
        )


def fitting_dims(model: keras.Model, pretrained: Pretrained) -> Dims | None:
    """The `embedding_dim` with which the model's builder makes rows of the vectors' sizes. None if it has done so."""
    if not pretrained:
        return None
    encoder, table = encoder_of(model), embedding_tables(model)[0]
    if all(given.size == table.widths[0] for given in pretrained.values()):
        return None
    vectors_per_row, owners = table.widths[0] // table.dims[0], encoder.schema.vocabulary_names
    dims = {owners[field]: max(given.size // vectors_per_row, 1) for field, given in pretrained.items()}
    if len(set(dims.values())) == 1 and max(dims.values()) <= _WIDEST_FOR_ALL:
        return max(dims.values())
    return {name: dims.get(owner, defaults.EMBEDDING_DIM) for name, owner in owners.items()}


def start_from(
    model: keras.Model, pretrained: Pretrained, frozen: Collection[str], earlier: FieldEncoder | None
) -> None:
    """Write the vectors into the model's tables. In a frozen table, a token that has none gets their mean.

    In any other table, the tokens of a warm start's `earlier` encoder keep what they have learned.
    """
    encoder = encoder_of(model)
    for field, given in pretrained.items():
        known, number, tables = tokens_of(encoder, field), vocabulary_number(encoder, field), embedding_tables(model)
        widths = [table.lookup.widths[number] for table in tables]
        if sum(widths) != given.size:
            raise ValueError(
                f'The vectors of pretrained["{field}"] have {given.size} numbers, and the model\'s have {sum(widths)}. '
                "Set embedding_dim to fit, or join the vectors to the data as an fk.Vector field, which takes any size."
            )
        places = np.append(-1, pc.index_in(known, given.tokens).fill_null(-1))  # of each id, among the given vectors
        _require_a_match(field, given, known)
        if earlier and field in earlier.layout.names and field not in frozen:
            places[1:][np.asarray(pc.is_in(known, tokens_of(earlier, field)), bool)] = -1
        for table, own in zip(tables, np.split(given.vectors, np.cumsum(widths)[:-1], axis=1)):
            mean = own.mean(axis=0)
            for ids, rows in table.chunks(number):
                others = mean if field in frozen else rows
                table.write(number, ids, np.where(places[ids, None] >= 0, own[places[ids]], others))
            if field in frozen:
                table.frozen = tuple(dict.fromkeys((*table.frozen, field)))
