"""An encoder's files: `encoder.json`, and the Arrow files of the vocabularies and the count tables that it names."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fmfm_keras.features.counts.table import CountTable
from fmfm_keras.features.fitting import Totals
from fmfm_keras.features.schema import Schema
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Conventions
from fmfm_keras.storing import replacing

INDEX = "encoder.json"


def write(
    folder: Path, schema: Schema, vocabularies: Mapping[str, Vocabulary], totals: Totals, conventions: Conventions
) -> None:
    """The index is replaced last, so the folder holds the old encoder or the new one at every moment."""
    folder.mkdir(parents=True, exist_ok=True)
    scalars, tables = zip(*(vocabulary.to_arrow() for vocabulary in vocabularies.values()))
    content = hashlib.sha256()
    for vocabulary in vocabularies.values():
        content.update(vocabulary.digest() + vocabulary.counts.tobytes())
    name = f"vocabularies-{content.hexdigest()[:16]}.arrow"
    earlier = _files_in(json.loads((folder / INDEX).read_bytes())) if (folder / INDEX).exists() else []
    _write_tables(folder / name, tables)
    count_tables = {}
    for number, (field, vocabulary) in enumerate(vocabularies.items()):
        if vocabulary.count_table:
            options, parts = vocabulary.count_table.to_arrow()
            files = [name.replace("vocabularies", f"counts{number}-{part}") for part in ("tokens", "entries")]
            for file, table in zip(files, parts):
                _write_tables(folder / file, [table], compression="lz4")
            count_tables[field] = {"options": options, "files": files}
    index = {
        "schema": schema.to_dict(),
        "totals": asdict(totals),
        "conventions": asdict(conventions),
        "vocabularies": dict(zip(vocabularies, scalars)),
        "vocabulary_file": name,
        "count_tables": count_tables,
    }
    with replacing(folder / INDEX) as partial:
        partial.write_text(json.dumps(index, ensure_ascii=False), encoding="utf-8")
    for file in set(earlier) - set(_files_in(index)):
        (folder / file).unlink(missing_ok=True)


def _write_tables(path: Path, tables: Sequence[pa.RecordBatch], compression: str | None = None) -> None:
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with replacing(path) as partial, pa.ipc.new_file(str(partial), tables[0].schema, options=options) as writer:
        for table in tables:
            writer.write_batch(table)


def _read_tables(folder: Path, name: str) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file((folder / Path(name).name).read_bytes())
    for table in map(reader.get_batch, range(reader.num_record_batches)):
        table.validate(full=True)
        yield table


def read(folder: Path) -> tuple[Schema, dict[str, Vocabulary], Totals, Conventions]:
    index = json.loads((folder / INDEX).read_bytes())
    schema = Schema.from_dict(index["schema"])
    stored = zip(index["vocabularies"].items(), _read_tables(folder, _files_in(index)[0]), strict=True)
    vocabularies = {name: Vocabulary.from_arrow(scalars, table) for (name, scalars), table in stored}
    for name, own in index.get("count_tables", {}).items():
        tables = [table for file in own["files"] for table in _read_tables(folder, file)]
        vocabularies[name] = replace(vocabularies[name], count_table=CountTable.from_arrow(own["options"], *tables))
    conventions = conventions_from(index.get("conventions", {"version": 1}))
    return schema, vocabularies, Totals(**_with_tuples(index["totals"])), conventions


def conventions_from(stored: Mapping[str, Any]) -> Conventions:
    return Conventions(**_with_tuples(stored))


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _files_in(index: Mapping[str, Any]) -> list[str]:
    """That of the vocabularies first, which in format version 1 had a fixed name. No path is taken from the index."""
    of_counts = [file for own in index.get("count_tables", {}).values() for file in own["files"]]
    return [Path(name).name for name in (index.get("vocabulary_file", "vocabularies.arrow"), *of_counts)]
