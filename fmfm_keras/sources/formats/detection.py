"""Which reader a file needs, from its options, its name or its first bytes."""

import re
from collections.abc import Callable, Iterable

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.files import HEAD_BYTES, File
from fmfm_keras.sources.formats import avro, columnar, delimited, json_lines, libffm, tfrecord

type Reader = Callable[[File, Request], Iterable[Batch]]

_READERS: dict[str, Reader] = {
    "csv": delimited.read,
    "parquet": columnar.read_parquet,
    "orc": columnar.read_orc,
    "feather": columnar.read_feather,
    "avro": avro.read,
    "jsonl": json_lines.read,
    "tfrecord": tfrecord.read,
    "libffm": libffm.read,
}
_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".orc": "orc",
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc"), "feather"),
    ".avro": "avro",
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfr"), "tfrecord"),
    **dict.fromkeys((".ffm", ".libffm"), "libffm"),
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


def named_format(file: File) -> str | None:
    options = file.options
    says_csv = options.delimiter or options.columns or options.quoted is not None
    return options.format or ("csv" if says_csv else _BY_SUFFIX.get(file.suffix))


def reader_of(file: File) -> Reader:
    name = named_format(file) or _by_content(file)
    if name not in _READERS:
        raise ValueError(f"format must be one of {', '.join(_READERS)}, got {name!r}.")
    return _READERS[name]


def _by_content(file: File) -> str:
    """Hive's and Spark's files may have no ending, and libffm's often end in .txt."""
    with file.open(HEAD_BYTES) as stream:
        head = stream.read(HEAD_BYTES)
    for name, start in _BY_FIRST_BYTES.items():
        if re.match(start, head):
            return name
    for start, description in _NOT_READ.items():
        if re.match(start, head):
            raise DataError(f'{file.name} is {description} If it is CSV after all: fk.Files(path, format="csv").')
    return "csv"
