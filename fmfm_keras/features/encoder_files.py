"""An encoder's files: `encoder.json`, and the Arrow file of the vocabularies that it names."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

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
    earlier = _vocabulary_file(json.loads((folder / INDEX).read_bytes())) if (folder / INDEX).exists() else name
    with replacing(folder / name) as partial, pa.ipc.new_file(str(partial), tables[0].schema) as writer:
        for table in tables:
            writer.write_batch(table)
    index = {
        "schema": schema.to_dict(),
        "totals": asdict(totals),
        "conventions": asdict(conventions),
        "vocabularies": dict(zip(vocabularies, scalars)),
        "vocabulary_file": name,
    }
    with replacing(folder / INDEX) as partial:
        partial.write_text(json.dumps(index, ensure_ascii=False), encoding="utf-8")
    if earlier != name:
        (folder / earlier).unlink(missing_ok=True)


def read(folder: Path) -> tuple[Schema, dict[str, Vocabulary], Totals, Conventions]:
    index = json.loads((folder / INDEX).read_bytes())
    schema = Schema.from_dict(index["schema"])
    reader = pa.ipc.open_file((folder / _vocabulary_file(index)).read_bytes())
    vocabularies = {}
    for i, (name, scalars) in enumerate(index["vocabularies"].items()):
        table = reader.get_batch(i)
        table.validate(full=True)
        vocabularies[name] = Vocabulary.from_arrow(scalars, table)
    conventions = conventions_from(index.get("conventions", {"version": 1}))
    return schema, vocabularies, Totals(**_with_tuples(index["totals"])), conventions


def conventions_from(stored: Mapping[str, Any]) -> Conventions:
    return Conventions(**_with_tuples(stored))


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}


def _vocabulary_file(index: Mapping[str, object]) -> str:
    """Only a name is taken from the index, never a path. Format version 1 had a fixed one."""
    return Path(str(index.get("vocabulary_file", "vocabularies.arrow"))).name
