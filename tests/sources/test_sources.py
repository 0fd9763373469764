"""The same rows give the same ids from every source."""

import bz2
import gzip
import json
import lzma
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.sources import spool
from tests.support import ids_of, randomized, read_as, serialized_example, written

SCHEMA = fk.Schema(
    [
        *(fk.Categorical(name, min_count=1) for name in ("big", "agent", "gappy", "country", "mobile")),
        fk.Numeric("price", min_count=1),
        fk.MultiValued("tags", min_count=1),
        fk.Timestamp("when"),
    ],
    label="click",
)
TEXT = """click,big,agent,gappy,country,mobile,price,tags,when
1,9223372036854775806,007,5,NA,true,1.5,a|b,2024-05-17 09:30:00
0,9223372036854775807,7,,DE,false,,,2024-05-18 23:00:00
0,9223372036854775805,1e5,12,null,true,20.25,b,2024-05-19 00:10:00
1,9223372036854775807,007,5,,false,3,c|a|b,2024-05-20 12:00:00
"""
TYPED = pa.table(
    {
        "extra": [1, 2, 3, 4],
        "when": pa.array(
            np.array(["2024-05-17T09:30", "2024-05-18T23:00", "2024-05-19T00:10", "2024-05-20T12:00"], "datetime64[s]")
        ),
        "tags": [["a", "b"], [], ["b"], ["c", "a", "b"]],
        "price": [1.5, None, 20.25, 3.0],
        "mobile": [True, False, True, False],
        "country": ["NA", "DE", "null", None],
        "gappy": [5, None, 12, 5],
        "agent": ["007", "7", "1e5", "007"],
        "big": [2**63 - 2, 2**63 - 1, 2**63 - 3, 2**63 - 1],
        "click": [True, False, False, True],
    }
)


def zipped(folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("a.csv", TEXT)
    return folder / "a.zip"


def parquet(folder):
    pq.write_table(TYPED, folder / "a.parquet")
    return folder / "a.parquet"


def spark(folder):
    for i in range(2):
        pq.write_table(TYPED[2 * i : 2 * i + 2], folder / f"part-0000{i}.snappy.parquet")
    written(folder / "_SUCCESS", "")
    written(folder / ".part-00000.snappy.parquet.crc", "crc")
    return folder


def hive(folder):
    for i, agent in enumerate(TYPED["agent"].to_pylist()):
        (part := folder / f"row={i}/agent={agent}").mkdir(parents=True)
        pq.write_table(TYPED[i : i + 1].drop_columns("agent"), part / "000000_0")
    return folder


def shards(folder):
    header, *rows = TEXT.splitlines(keepends=True)
    return [written(folder / f"day{i}.csv", header + "".join(rows[2 * i : 2 * i + 2])) for i in range(2)]


def json_lines(folder):
    rows = ({name: value for name, value in row.items() if value is not None} for row in TYPED.to_pylist())
    return written(folder / "a.jsonl", "".join(json.dumps(row, default=str) + "\n" for row in rows))


def tfrecord(folder):
    def feature(name, value):
        if name == "mobile" or not isinstance(value, int | float):
            return {"bytes_list": {"value": [str(v).encode() for v in (value if isinstance(value, list) else [value])]}}
        return {"float_list" if isinstance(value, float) else "int64_list": {"value": [value + 0]}}

    with tf.io.TFRecordWriter(str(folder / "a.tfrecord")) as writer:
        for row in TYPED.to_pylist():
            features = {name: feature(name, value) for name, value in row.items() if value is not None}
            writer.write(serialized_example(features))
    return folder / "a.tfrecord"


def pandas_csv(folder):
    TYPED.to_pandas().assign(tags=["a|b", "", "b", "c|a|b"]).to_csv(folder / "a.csv")  # 5.0, True, and an index
    return folder / "a.csv"


def tensors(folder):
    header, *rows = (line.split(",") for line in TEXT.splitlines())
    columns = dict(zip(header, map(list, zip(*rows)))) | {"big": TYPED["big"].to_numpy()}
    return tf.data.Dataset.from_tensor_slices(columns | {"tags": tf.ragged.constant(TYPED["tags"].to_pylist())})


SOURCES = {
    "tsv": lambda folder: written(folder / "a.tsv", TEXT.replace(",", "\t")),
    "headerless": lambda folder: fk.Files(
        written(folder / "a.txt", TEXT.split("\n", 1)[1]), columns=TEXT.split()[0].split(",")
    ),
    "gzip": lambda folder: written(folder / "a.csv.gz", gzip.compress(TEXT.encode())),
    "bz2": lambda folder: written(folder / "a.csv.bz2", bz2.compress(TEXT.encode())),
    "xz": lambda folder: written(folder / "a.csv.xz", lzma.compress(TEXT.encode())),
    "zstd": lambda folder: written(folder / "a.csv.zst", pa.compress(TEXT.encode(), "zstd", asbytes=True)),
    "glob": lambda folder: str(shards(folder)[0].with_name("day*.csv")),
    "arrow": lambda folder: TYPED,
    "pandas": lambda folder: TYPED.to_pandas(),
    "pandas categories": lambda folder: TYPED.to_pandas().astype({"country": "category", "gappy": "category"}),
    "polars": lambda folder: pl.from_arrow(TYPED),
    "dict": lambda folder: TYPED.to_pydict(),
    "batched tensors": lambda folder: tensors(folder).ragged_batch(3),
    "a frame and a file": lambda folder: [TYPED[:2].to_pandas(), shards(folder)[1]],
    **{
        make.__name__: make
        for make in (zipped, parquet, spark, hive, shards, json_lines, tfrecord, pandas_csv, tensors)
    },
}

AS_SAVED = {
    "byte-order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no last line break": TEXT.rstrip(),
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in TEXT.splitlines()),
    "quoted line break": TEXT.replace("\n", ',"two\nlines"\n').replace('"two\nlines"', "note", 1),
    "empty rows": TEXT.replace("\n", "\n\n") + ",,,,,,,,\n  \n",
    "title": "Clicks, May 2024\n\n" + TEXT,
    "Excel's sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "header in other case": TEXT.replace("click,big,agent", " Click , BIG,Agent "),
    "spaces after commas": TEXT.replace(",", ", "),
    "labels as words": TEXT.replace("\n1,", "\nTRUE,").replace("\n0,", "\nFalse,"),
    "labels as signs": TEXT.replace("\n0,", "\n-1,"),
    "labels as floats": TEXT.replace("\n1,", "\n1.0,").replace("\n0,", "\n0.0,"),
    "other dates": TEXT.replace("2024-05-17", "17/05/2024")
    .replace("2024-05-18", "18 May 2024")
    .replace("2024-05-19", "2024/5/19"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = written(tmp_path_factory.mktemp("clean") / "a.csv", TEXT)
    model = randomized(fk.models.fm(fk.FieldEncoder.fit(SCHEMA, path)))
    return path, model


def assert_like_clean(source, clean):
    path, model = clean
    encoder, fitted = fk.encoder_of(model), fk.FieldEncoder.fit(SCHEMA, source)
    assert (fitted.digest, fitted.totals) == (encoder.digest, encoder.totals)
    np.testing.assert_equal(ids_of(source, encoder), ids_of(path, encoder))
    np.testing.assert_array_equal(fk.predict(model, source), fk.predict(model, path))
    assert fk.evaluate(model, source) == fk.evaluate(model, path)


def test_the_clean_file_keeps_text_as_text(clean):
    encoder = fk.encoder_of(clean[1])
    assert encoder.vocabulary("agent").tokens.to_pylist() == ["007", "1e5", "7"]
    assert encoder.vocabulary("country").tokens.to_pylist() == ["", "DE", "NA", "null"]
    assert len(encoder.vocabulary("big").tokens) == 3


@pytest.mark.parametrize("name", SOURCES)
def test_every_source(name, clean, tmp_path):
    assert_like_clean(SOURCES[name](tmp_path), clean)


@pytest.mark.parametrize("name", AS_SAVED)
def test_files_as_people_save_them(name, clean, tmp_path):
    assert_like_clean(written(tmp_path / "a.csv", AS_SAVED[name]), clean)


def test_other_encodings_are_named_or_refused(clean, tmp_path):
    path = written(tmp_path / "a.csv", TEXT.encode("utf-16"))
    assert_like_clean(fk.Files(path, encoding="utf-16"), clean)
    with pytest.raises(fk.DataError, match="encoding="):
        fk.FieldEncoder.fit(SCHEMA, path)


def test_s3(clean, tmp_path, monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "127.0.0.1:{1}".format(*server.get_host_and_port())
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}")
        s3 = pyarrow.fs.S3FileSystem(
            endpoint_override=endpoint, scheme="http", region="us-east-1", allow_bucket_creation=True
        )
        s3.create_dir("logs")
        for path in (*shards(tmp_path), parquet(tmp_path), tfrecord(tmp_path)):
            with s3.open_output_stream(f"logs/may/{path.name}") as stream:
                stream.write(path.read_bytes())
        options = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
        for name in ("day*.csv", "a.parquet", "a.tfrecord"):
            assert_like_clean(f"s3://logs/may/{name}{options}", clean)
        assert_like_clean(fk.Files("logs/may/day?.csv", filesystem=s3), clean)
    finally:
        server.stop()


def test_libffm_text(tmp_path):
    path = written(tmp_path / "train.txt", "1 0:3:1 1:7:0.5 1:8:2\n0 1:7:1.5\n0 0:3:1 2:9:1\n1 0:4:1 2:9:-1\n")
    schema = fk.Schema.infer(path, "label")
    assert schema.field_names == ("field0", "field1", "field2")
    features = ids_of(path, fk.FieldEncoder.fit(schema, path))
    assert features["list1_values"].tolist() == [[0.5, 2], [1.5, 0], [0, 0], [0, 0]]
    assert features["list1_ids"][:2].tolist() == [[1, 0], [1, 0]]  # 8 is seen once
    assert features["list2_values"].ravel().tolist() == [0, 0, 1, -1]
    with pytest.raises(fk.DataError, match=r'line 2: "1:7" is not of the form'):
        fk.Schema.infer(written(tmp_path / "bad.ffm", "1 0:3:1\n0 1:7\n"), "label")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("price", "prize"), r'a.csv has no column "price". Did you mean "prize"'),
        (TEXT.replace("\n0,9223372036854775805", "\n2,5"), r'a.csv, line 4, column "click": "2" is not a label'),
        (TEXT.replace("\n0,9223372036854775805", "\n-1,5"), "both 0 and -1"),
        (TEXT.replace("\n0,9223372036854775805", "\n,5"), r'line 4, column "click": an empty cell is not a label'),
        (TEXT.replace("20.25", '"12,5O"'), r'a.csv, line 4, column "price": "12,5O" is not a number'),
        (TEXT.replace("20.25", "inf"), r'line 4, column "price".*not a finite'),
        (TEXT.replace(",b,", ",b,c,"), r"a.csv, line 4: the row has 10 cells, not 9"),
        (TEXT[:-22], r'line 5: the row has 8 cells, not 9; column "when" is missing'),
        (TEXT.replace(",DE,", ',"DE,'), "line 3: a quote is not closed"),
        (TEXT.replace("2024-05-17", "05/06/2024"), r'line 2, column "when".*either way round.*format='),
        (TEXT.replace("2024-05-17", "2023-02-29"), "not a day in the calendar"),
        (TEXT.replace("9223372036854775806", "9.22337E+18"), r'line 2, column "big".*too large to be exact'),
        (TEXT.replace("20.25", '"1,234"').replace("1.5", "1"), "ambiguous"),
        (TEXT.replace("agent", "big"), 'more than one column "big"'),
        (TEXT.replace("a|b", "a|" * 10_001, 1), "more than 10,000 items"),
        (TEXT.replace("DE", "x" * (2**20 + 1)), "limit of 1,048,576 bytes"),
        (TEXT.split()[0], "no rows"),
        ("", "no rows"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_name_their_place(text, message, tmp_path):
    with pytest.raises(fk.DataError, match=message):
        fk.FieldEncoder.fit(SCHEMA, written(tmp_path / "a.csv", text))


def test_a_fault_far_into_a_file_has_its_line(tmp_path):
    rows = ["y,x", *["1,1.5", "0,2.5"] * 800_000, "", '0,"3\n"', "1,oops"]
    with pytest.raises(fk.DataError, match=r'line 1600005, column "x": "oops"'):
        fk.FieldEncoder.fit(fk.Schema([fk.Numeric("x")], "y"), written(tmp_path / "a.csv", "\n".join(rows)))


@pytest.mark.parametrize("name", ["gzip", "bz2", "xz", "zstd", "zipped", "parquet", "json_lines", "tfrecord"])
def test_a_truncated_file_is_an_error(name, tmp_path):
    path = SOURCES[name](tmp_path)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(fk.DataError, match=path.name):
        fk.FieldEncoder.fit(SCHEMA, path)


def test_ids_that_pandas_made_inexact_are_refused():
    frame = TYPED.to_pandas().assign(big=pd.Series([2**63 - 2, None, 1, 2], dtype=float))
    with pytest.raises(fk.DataError, match=r'row 1, column "big".*too large to be exact'):
        fk.FieldEncoder.fit(SCHEMA, frame)


def test_what_is_no_source(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No data file at .*absent.csv"):
        fk.train(tmp_path / "absent.csv", "click")
    with pytest.raises(TypeError, match="ndarray is no source"):
        fk.train(np.zeros((3, 3)), "click")
    with pytest.raises(fk.DataError, match="never ends"):
        fk.train(tensors(tmp_path).repeat(), "click")
    with pytest.raises(fk.DataError, match="limit is 1,000 fields"):
        fk.train({f"c{i}": [0, 1] for i in range(3000)}, "c0")


def test_a_file_is_parsed_once_into_a_nameless_file_and_again_when_it_changes(clean, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 0)
    path = written(tmp_path / "a.csv", TEXT)
    data = fk.dataset(path, fk.encoder_of(clean[1]))
    (first,) = files_held_in(scratch)
    assert not list(scratch.iterdir())  # so not even a killed process leaves anything behind
    stamp = path.stat().st_mtime_ns
    os.utime(written(path, "x" * len(TEXT)), ns=(stamp, stamp))  # so a second parse would fail
    assert [len(labels) for _, labels in data] == [4]
    written(path, TEXT + TEXT.splitlines()[-1])
    assert [len(labels) for _, labels in data] == [5]
    (second,) = files_held_in(scratch)
    assert second != first


@pytest.mark.parametrize("spelling", ["1.2345678901234568E18", "9007199254740994.0", "1.2e+18"])
def test_other_spellings_of_inexact_ids_are_refused(spelling, tmp_path):
    with pytest.raises(fk.DataError, match="too large to be exact"):
        fk.FieldEncoder.fit(SCHEMA, written(tmp_path / "a.csv", TEXT.replace("9223372036854775806", spelling)))


@pytest.mark.parametrize("ending", ["jsonl", "tfrecord"])
def test_a_key_that_one_shard_lacks_and_another_has_late(ending, tmp_path):
    plain, rare = [{"y": "0"}, {"y": "1"}] * 200, [{"y": "1", "coupon": "c"}] * 30
    for name, rows in {"a": plain, "b": plain + rare}.items():
        if ending == "jsonl":
            written(tmp_path / f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
            continue
        with tf.io.TFRecordWriter(str(tmp_path / f"{name}.tfrecord")) as writer:
            for row in rows:
                features = {key: {"bytes_list": {"value": [value.encode()]}} for key, value in row.items()}
                writer.write(serialized_example(features))
    schema = fk.Schema.infer(tmp_path, "y")
    assert fk.FieldEncoder.fit(schema, tmp_path).vocabulary("coupon").counts.tolist() == [0, 800, 30]
    with pytest.raises(fk.DataError, match='no column "coupon"'):
        fk.FieldEncoder.fit(schema, tmp_path / f"a.{ending}")


def test_one_hive_partition_by_its_own_path(clean, tmp_path):
    path, model = clean
    np.testing.assert_allclose(
        fk.predict(model, hive(tmp_path) / "row=2/agent=1e5"), fk.predict(model, path)[2:3], atol=1e-7
    )


def test_a_column_keeps_its_decimal_mark_from_batch_to_batch():
    filler = ["7"] * 40_000
    assert read_as(fk.Numeric("x"), {"x": ["2,5", *filler, "2.000"]})[::40_001] == [2.5, 2000]
    assert read_as(fk.Numeric("x"), {"x": ["2.5", *filler, "2,000"]})[::40_001] == [2.5, 2000]
    with pytest.raises(fk.DataError, match=r'row 40002, column "x": "2,5".*decimal=","'):
        read_as(fk.Numeric("x"), {"x": ["2.000", *filler, "2,5"]})


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("usual", "odd", "token"),
    [
        ("7", "18446744073709551615", "18446744073709551615"),
        ("7", '"007"', "007"),
        ("7", "2.50", "2.50"),
        ("1.5", "1.10", "1.10"),
        ("1.5", "NaN", ""),
        ("1.5", '2.50, "in": {"x": 3.5}', "2.50"),
        ("null", "true", "true"),
        ('"2024-05-17T09:30:00Z"', '"2024-05-18"', "2024-05-18"),
    ],
)
def test_json_values_stay_as_they_are_written_wherever_they_stand(usual, odd, token, late, tmp_path):
    values = [usual] * 300 * late + [odd] + [usual] * 300
    path = written(tmp_path / "a.jsonl", "".join(f'{{"x": {value}}}\n' for value in values))
    plain = "" if usual == "null" else usual.strip('"')
    assert read_as(fk.Categorical("x"), path) == [token if value is odd else plain for value in values]


def test_a_json_number_is_not_taken_from_a_nested_key_of_the_same_name(tmp_path):
    path = written(tmp_path / "a.jsonl", '{"in": {"x": 3.5}, "x": 1.5}\n{"in": {"x": 4.5}}\n')
    assert read_as(fk.Categorical("x"), path) == ["1.5", ""]
    path = written(tmp_path / "a.jsonl", '{"in": {"x": 18446744073709551001}, "x": 18446744073709551002}')
    assert read_as(fk.Categorical("x"), path) == ["18446744073709551002"]


@pytest.mark.parametrize("before", [0, 300])
@pytest.mark.parametrize(
    "line", ['{"x": 1}{"x": 2, "y":\n{"z": 1}}', '{"x": 1} {"x": 2}', '{"x":\n1}', "null", "[1]", '{"x": 1']
)
def test_a_line_that_is_no_json_object_is_named(line, before, tmp_path):
    path = written(tmp_path / "a.jsonl", '{"x": 1}\n' * before + line + "\n")
    with pytest.raises(fk.DataError, match=f"line {before + 1}: not"):
        read_as(fk.Categorical("x"), path)


def test_a_partition_above_the_path_serves_only_where_the_file_lacks_the_column(tmp_path):
    (folder := tmp_path / "day=7").mkdir()
    assert read_as(fk.Categorical("day"), written(folder / "a.csv", "x,y\n1,0\n")) == ["7"]
    assert read_as(fk.Categorical("day"), written(folder / "b.csv", "x,day\n1,8\n")) == ["8"]


NESTED = [
    {
        "y": 1,
        "at": {"os": "ios", "geo": {"km": 1.5}},
        "imp": [{"id": "a", "tags": ["p", "q"]}, {"id": "b", "tags": ["r"]}],
    },
    {"y": 0, "at": {"geo": None, "os": "web"}, "imp": []},
    {"y": 0, "at": None, "imp": [{"tags": [], "id": "c"}]},
]


@pytest.mark.parametrize("way", ["jsonl", "jsonl of mixed types", "parquet", "arrow", "pandas", "polars"])
def test_nested_objects_give_dotted_columns(way, tmp_path):
    table = pa.Table.from_pylist(NESTED)
    pq.write_table(table, tmp_path / "a.parquet")
    rows = [*NESTED[:2], NESTED[2] | {"y": "0" if "mixed" in way else 0}]
    source = {
        "parquet": tmp_path / "a.parquet",
        "arrow": table,
        "pandas": pd.DataFrame(NESTED),
        "polars": pl.from_arrow(table),
    }.get(way, written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))
    assert set(fk.Schema.infer(source, "y").input_columns) == {"at.os", "at.geo.km", "imp.id", "imp.tags"}
    assert fk.Schema.infer(source, "y", ignore=["imp", "at.geo"]).input_columns == ("at.os",)
    assert read_as(fk.Categorical("at.os"), source) == ["ios", "web", ""]
    np.testing.assert_array_equal(read_as(fk.Numeric("at.geo.km"), source), [1.5, np.nan, np.nan])
    assert read_as(fk.MultiValued("imp.id"), source) == ["a|b", "", "c"]
    assert read_as(fk.MultiValued("imp.tags"), source) == ["p|q|r", "", ""]


def test_a_blank_line_in_a_file_of_one_column_is_not_skipped_in_silence(tmp_path):
    assert read_as(fk.Categorical("ad"), written(tmp_path / "a.csv", 'ad\na\n""\nb\n\n')) == ["a", "", "b"]
    with pytest.raises(fk.DataError, match="line 3: in a file of one column"):
        read_as(fk.Categorical("ad"), written(tmp_path / "a.csv", "ad\na\n\nb\n"))


@pytest.mark.parametrize("way", ["jsonl", "jsonl of mixed types", "pandas", "pandas of mixed types"])
def test_nested_rows_in_small_batches(way, tmp_path):
    def source(*rows):
        rows = [
            row | {"y": 0, "Odd": {"a.b": {"c": 1}, "raw": [1, "a"][i * ("mixed" in way)]}}
            for i in (0, 1)
            for row in rows
        ]
        return (
            pd.DataFrame(rows) if "pandas" in way else written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
        )

    assert read_as(fk.MultiValued("imp.id"), source({"imp": []})) == ["", ""]
    assert read_as(fk.Categorical("at.geo.km"), source({"at": None})) == ["", ""]
    assert read_as(fk.Categorical("odd.a.b.c"), source({})) == ["1", "1"]
    assert fk.Schema.infer(source({"x": 1}), "y", ignore=["odd"]).input_columns == ("x",)
    with pytest.raises(fk.DataError, match="a weight is missing"):
        read_as(fk.MultiValued("imp.id", weights="imp.w"), source({"imp": [{"id": "a"}, {"w": 5}]}))
    with pytest.raises(fk.DataError, match=r'"a\.b"'):
        read_as(fk.Categorical("a.b"), source({"a.b": "flat", "a": {"b": "nested"}}))
    for value in ({"os": "ios"}, "text"):
        with pytest.raises(fk.DataError, match=r'no column "at\.so"'):
            read_as(fk.Categorical("at.so"), source({"at": value}))


def files_held_in(folder):
    """The inodes of this process's open files there, also of those that have no name."""
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    return {link.stat().st_ino for link in links if str(link.readlink()).startswith(str(folder))}
