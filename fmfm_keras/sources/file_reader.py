"""Reads one file in its format, which its options, its name or its first bytes tell."""

import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, fold
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats import avro, columnar, delimited, json_lines, libffm, tfrecord
from fmfm_keras.sources.listing import partitions_of

type Reader = Callable[[File, Request], Iterable[Batch]]

# For each format, its reader and the endings of its files.
_FORMATS: dict[str, tuple[Reader, list[str]]] = {
    "csv": (delimited.read, [".csv", ".tsv"]),
    "parquet": (columnar.read_parquet, [".parquet", ".pq"]),
    "orc": (columnar.read_orc, [".orc"]),
    "feather": (columnar.read_feather, [".feather", ".arrow", ".arrows", ".ipc"]),
    "avro": (avro.read, [".avro"]),
    "jsonl": (json_lines.read, [".jsonl", ".ndjson", ".json"]),
    "tfrecord": (tfrecord.read, [".tfrecord", ".tfrecords", ".tfr"]),
    "libffm": (libffm.read, [".ffm", ".libffm"]),
}

# Rows that have a label alone, and comments, may come before the first row that shows the format.
_LABEL = rb"(?:\s*(?:[-+]?[\d.]+|#.*)[ \t]*\r?\n)*\s*"
_VALUE = rb"[-+\d.eE]+"
_BY_FIRST_BYTES = {
    "parquet": rb"PAR1",
    "orc": rb"ORC[\x00-\x08\x0b-\x0c\x0e-\x1f]|ORC\n[\x00-\x1f]|ORC.\x00\x00",
    "feather": rb"ARROW1|\xff{4}",
    "avro": rb"Obj\x01",
    "jsonl": rb'(?:\xef\xbb\xbf)?\s*\{\s*["}]',
    "libffm": _LABEL + rb"(?:[-+]?[\d.]+\s+)?\d+:\d+:" + _VALUE + rb"(?:\s+\d+:\d+:|\s*\n|\s*$)",
    "tfrecord": rb"(?s).{3}\x00{5}.{4}\n",
}
_TO_COLUMNS = "Pass the raw columns that it was made from, or convert it to libffm's field:feature:value."
_TO_TABLE = "Read it with pandas or pyarrow and pass the table, or save it as CSV or Parquet."
_NOT_READ = {
    _LABEL + rb"[-+]?[\d.]+[ \t]+(?:qid:\d+ +)?\d+:" + _VALUE + rb"(?:[ \t]+\d+:| *\r?\n| *$)": (
        f"libsvm (libFM) text, which does not say which field a feature belongs to. {_TO_COLUMNS}"
    ),
    rb"[-+]?[\d.]+ [^|,;\t\n]*\|[^\s|]* +[^\s|]+(?: +[^\s|]|:|\s+\|\S|\r?\n)": f"Vowpal Wabbit text. {_TO_COLUMNS}",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": f"a workbook or an archive. {_TO_TABLE}",
    rb"FEA1": f"a Feather file of version 1. {_TO_TABLE}",
    rb"\x1f\x8b": "compressed with gzip. Give it a name that ends in .gz.",
}

# Arrow raises a plain OSError both for bytes that it cannot decode and for a read that fails.
_DAMAGE = re.compile(
    r"(?i)inflate|compress|thrift|parquet|page|crc|checksum|corrupt|bz2|zstd|lz4|end of stream"
    r"|postscript|footer|stripe|file size too small|expected to (?:be able to )?read"
)


def read_file(file: File, request: Request, reader: Reader | None = None) -> Iterator[Batch]:
    """Its batches, with the keys of its partitions as columns. Every error names the file."""
    before, failure = file.stamp(), None
    try:
        if before[0] == 0 and file.compression:
            raise EOFError("it is empty, which no compressed file is")
        for batch in _with_partition_columns(reader or reader_of(file), file, request):
            yield replace(batch, decimal=file.options.decimal or batch.decimal)
    except (ValueError, OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        failure = _explained(error, file)
    if file.stamp() != before:
        raise DataError(
            f"{file.name} changed while it was read, so rows may be lost or cut. Wait for it, or read a copy."
        )
    if failure:
        raise failure from None


def named_format(file: File) -> str | None:
    options = file.options
    if options.format or options.delimiter or options.columns or options.quoted is not None:
        return options.format or "csv"
    ending = os.path.splitext(file.info.path.lower().removesuffix(file.compression))[1]
    return next((name for name, (_, endings) in _FORMATS.items() if ending in endings), None)


def reader_of(file: File) -> Reader:
    name = named_format(file) or _by_content(file)
    if name not in _FORMATS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, got {name!r}.")
    return _FORMATS[name][0]


def _by_content(file: File) -> str:
    """Hive's and Spark's files may have no ending, and libffm's often end in .txt."""
    head = file.head()
    for name, start in _BY_FIRST_BYTES.items():
        if re.match(start, head):
            return name
    for start, description in _NOT_READ.items():
        if re.match(start, head):
            raise DataError(f'{file.name} is {description} If it is CSV after all: fk.Files(path, format="csv").')
    return "csv"


def _with_partition_columns(reader: Reader, file: File, request: Request) -> Iterator[Batch]:
    asked = {fold(name): name for name in request.names}
    keys = {asked.get(fold(name), name): value for name, value in file.partitions.items()}
    keys = {name: value for name, value in keys.items() if request.others or name in request.names}
    # Those above the given path, as in logs/day=2024-05-18, serve only for a column that the file lacks.
    above = partitions_of(file.info.path).items()
    fallbacks = {name: value for name, value in above if name in request.columns and name not in keys}
    if keys or fallbacks:
        stored = tuple(name for name in request.columns if name not in keys | fallbacks)
        optional = (*request.optional, *fallbacks)
        request = replace(request, columns=stored, optional=optional, others=request.others or not stored)
    for batch in reader(file, request):
        filled = {name: value for name, value in fallbacks.items() if name not in batch.table.column_names} | keys
        yield batch.with_columns({name: pa.repeat(value, len(batch)) for name, value in filled.items()})


def _explained(error: Exception, file: File) -> Exception:
    """The error to raise for one that came up as `file` was read."""
    if isinstance(error, UnicodeError):
        return DataError(
            f"{file.name} is not {file.options.encoding} text ({error}). Save it as UTF-8, or name its "
            'encoding: fk.Files(path, encoding="cp1252"). If it is no text, give it the ending of its format '
            "or its compression, such as .parquet or .csv.gz."
        )
    if isinstance(error, OSError):
        words = re.sub(r"'[^']*'", "", str(error).replace(file.info.path, ""))  # without the file's own name
        is_damage = error.errno is None and _DAMAGE.search(words) is not None
    else:
        is_damage = isinstance(error, pa.ArrowInvalid) or not isinstance(error, ValueError | pa.ArrowException)
    if is_damage:
        other_cause = " If it is whole, unpack it, or mend the ending of its name." if file.compression else ""
        return DataError(f"{file.name} is truncated or corrupt: {error}. Write or copy it again.{other_cause}")
    if isinstance(error, OSError) and error.errno is None:
        return OSError(f"{file.name} could not be read: {error}")
    return error
