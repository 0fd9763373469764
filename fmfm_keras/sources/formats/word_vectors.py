"""The text that word2vec, GloVe and fastText write: on each line a token and its numbers, parted by spaces."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import DataError
from fmfm_keras.sources import Batch, Request
from fmfm_keras.sources.file_reader import named_format, reader_of
from fmfm_keras.sources.files import File

_FIRST_LINE = re.compile(rb"\s*\S+(?:[ \t]+-?[\d.]+(?:[eE][-+]?\d+)?)+[ \t]*(?:\r?\n|$)")
_HEADER = re.compile(r"\s*(\d+)[ \t]+\d+\s*")  # word2vec's numbers of tokens and of dimensions
_LINE = r"^\s*(?P<token>\S+(?: [^-\d\s]\S*)*)\s*(?P<vector>[^\r\n]*)"  # some of GloVe's tokens have several words


def read(file: File, request: Request) -> Iterable[Batch]:
    """Such text as the columns `token` and `vector`, and any other file as usual."""
    return _batches(file) if _holds_word_vectors(file) else reader_of(file)(file, request)


def _holds_word_vectors(file: File) -> bool:
    if named_format(file) not in (None, "csv") or file.options.columns:
        return False
    head = file.head()
    if _FIRST_LINE.match(head) and b"\0" in head:
        raise DataError(f"{file.name} is in word2vec's binary format. Save it as text: binary=False in gensim.")
    return _FIRST_LINE.match(head) is not None


def _batches(file: File) -> Iterator[Batch]:
    announced, rows = None, 0
    for number, (block, where) in enumerate(file.line_blocks()):
        batch = Batch(pa.RecordBatch.from_struct_array(pc.extract_regex(pa.array(block), _LINE)), where, decimal=".")
        if number == 0 and (header := _HEADER.fullmatch(block[0])):
            announced, batch = int(header[1]), batch.filter(np.arange(len(batch)) > 0)
        rows += len(batch)
        yield batch
    if announced not in (None, rows):
        raise DataError(f"{file.name} has {rows:,} vectors, and its first line says {announced:,}. Copy it again.")
