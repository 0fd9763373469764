"""Avro, ORC and Feather files stream, and give what the same rows give in Parquet."""

import datetime
import decimal
import gzip
import uuid

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import fmfm_keras as fk
from fmfm_keras import sources
from tests.support import ids_of, read_as, written

DEVICE = {"type": "record", "name": "Device", "fields": [{"name": "os", "type": ["null", "string"]}]}
COLUMNS = {
    "click": (pa.bool_(), "boolean"),
    "user_id": (pa.int64(), "long"),
    "agent": (pa.string(), "string"),
    "version": (pa.float32(), "float"),
    "price": (pa.float64(), "double"),
    "cost": (pa.decimal128(9, 3), {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}),
    "tags": (pa.list_(pa.string()), {"type": "array", "items": "string"}),
    "text": (pa.list_(pa.float32()), {"type": "array", "items": "float"}),
    "day": (pa.date32(), {"type": "int", "logicalType": "date"}),
    "when": (pa.timestamp("us", "UTC"), {"type": "long", "logicalType": "timestamp-micros"}),
    "device": (pa.struct([("os", pa.string())]), DEVICE),
    "earlier": (pa.list_(pa.struct([("os", pa.string())])), {"type": "array", "items": "Device"}),
}


def typed_rows(count):
    random, start = np.random.default_rng(0), datetime.datetime(2024, 5, 17, tzinfo=datetime.UTC)
    rows = []
    for number in random.integers(1000, size=count).tolist():
        row = {
            "user_id": 2**63 - 1 - number % 40,
            "agent": ["007", "7", "1e5", "NA"][number % 4],
            "version": [0.1, 4.3, 7.0][number % 3],
            "price": number / 7,
            "cost": decimal.Decimal(number) / 8,
            "tags": ["a", "b", "c"][: number % 4],
            "text": random.normal(size=4).tolist(),
            "day": (start + datetime.timedelta(days=number % 9)).date(),
            "when": start + datetime.timedelta(hours=number),
            "device": {"os": ["ios", "android", None][number % 3]},
            "earlier": [{"os": "ios"}, {"os": "web"}][: number % 3],
        }
        rows.append({name: None if random.random() < 0.1 else value for name, value in row.items()})
        rows[-1]["click"] = number % 5 == 0
    return pa.Table.from_pylist(rows, pa.schema({name: kind for name, (kind, _) in COLUMNS.items()}))


def write_avro(path, types, rows, **options):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows, **options)
    return path


def avro(table, path, codec="snappy"):
    types = {name: ["null", COLUMNS[name][1]] for name in table.column_names}
    write_avro(path, types, table.to_pylist(), codec=codec)


def orc(table, path):
    pyarrow.orc.write_table(table, path, compression="zlib", stripe_size=4096, batch_size=256)


def feather(table, path, new_writer=pa.ipc.new_file):
    with new_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table, max_chunksize=50_000)


WRITERS = {
    "a.avro": avro,
    "zstandard.avro": lambda table, path: avro(table, path, "zstandard"),
    "a.orc": orc,
    "a.feather": feather,
    "stream.arrow": lambda table, path: feather(table, path, pa.ipc.new_stream),
}
TABLE = typed_rows(1500)


@pytest.mark.parametrize("has_ending", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_the_schema_and_the_ids_are_those_of_parquet(name, has_ending, tmp_path):
    pq.write_table(TABLE, parquet := tmp_path / "a.parquet")
    WRITERS[name](TABLE, path := tmp_path / (name if has_ending else "000000_0"))
    schema = fk.Schema.infer(parquet, "click")
    assert {"device.os", "earlier.os", "text", "when"} < {field.name for field in schema.fields}
    assert fk.Schema.infer(path, "click") == schema
    encoder = fk.FieldEncoder.fit(schema, parquet)
    found, expected = ids_of(path, encoder), ids_of(parquet, encoder)
    for key in expected:
        np.testing.assert_array_equal(found[key], expected[key])


@pytest.mark.parametrize("name", WRITERS)
def test_a_long_file_comes_in_batches_and_in_order(name, tmp_path):
    WRITERS[name](pa.table({"user_id": np.arange(70_000), "agent": ["a"] * 70_000}), tmp_path / name)
    batches = list(sources.read(tmp_path / name, sources.Request(("user_id",))))
    assert len(batches) > 1
    assert [batch.table.column_names for batch in batches] == [["user_id"]] * len(batches)
    np.testing.assert_array_equal(np.concatenate([batch.table["user_id"] for batch in batches]), np.arange(70_000))
    assert batches[-1].where(len(batches[-1]) - 1).endswith(f"{name}, row 70000")


@pytest.mark.parametrize("kept_share", [0, 0.002, 0.5, 0.99])
@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_an_error_that_names_it(name, kept_share, tmp_path):
    WRITERS[name](TABLE, path := tmp_path / name)
    whole = path.read_bytes()
    with pytest.raises(fk.DataError, match=f"{name} is truncated or corrupt"):
        fk.Schema.infer(written(path, whole[: int(kept_share * len(whole))]), "click")


@pytest.mark.parametrize("name", ["a.orc", "a.feather"])
def test_a_dot_in_a_name_is_no_nesting(name, tmp_path):
    WRITERS[name](pa.table({"y": [0, 1], "geo.city": ["Bern", "Oslo"]}), tmp_path / name)
    assert read_as(fk.Categorical("geo.city"), tmp_path / name) == ["Bern", "Oslo"]


def test_the_types_that_only_avro_has(tmp_path):
    types = {
        "y": "int",
        "slot": {"type": "enum", "name": "Slot", "symbols": ["top", "side"]},
        "mixed": ["null", "long", "string"],
        "visit": {"type": "string", "logicalType": "uuid"},
        "extras": {"type": "map", "values": "string"},
        "parent": ["null", "Row"],
    }
    first = {"y": 0, "slot": "top", "mixed": 7, "visit": uuid.UUID(int=1), "extras": {"a": "b"}, "parent": None}
    rows = [first, first | {"y": 1, "slot": "side", "mixed": "x", "parent": first}] * 5
    path = write_avro(tmp_path / "a.avro", types, rows)
    path = written(tmp_path / "a.avro.gz", gzip.compress(path.read_bytes()))
    found = {name: read_as(fk.Categorical(name), path)[:2] for name in ("slot", "mixed", "visit")}
    assert found == {"slot": ["top", "side"], "mixed": ["7", "x"], "visit": [str(uuid.UUID(int=1))] * 2}
    with pytest.raises(fk.DataError, match=r"extras.*ignore="):
        fk.Schema.infer(path, "y")
    assert "slot" in [field.name for field in fk.Schema.infer(path, "y", ignore=["extras", "parent"]).fields]
