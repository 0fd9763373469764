"""Every row is read once and in order, or an error says why not."""

import csv
import datetime
import gzip
import io
import os
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.features import counting
from fmfm_keras.sources import spool
from fmfm_keras.sources.formats import csv_records, delimited
from tests.support import randomized, read_as, serialized_example, written

X = fk.Categorical("x")


def shard(path, *values):
    return written(path, "x,y\n" + "".join(f"{value},{i % 2}\n" for i, value in enumerate(values)))


def test_a_file_is_read_once_however_many_ways_lead_to_it(tmp_path):
    first, _ = shard(tmp_path / "logs/a/1.csv", "a"), shard(tmp_path / "logs/a/b/2.csv", "b")
    (tmp_path / "logs/latest").symlink_to("a/b")
    for source in (f"{tmp_path}/logs/**/*", f"{tmp_path}/**/**/*.csv", tmp_path / "logs", [first, tmp_path / "logs"]):
        assert read_as(X, source) == ["a", "b"]
    assert read_as(X, [first, first]) == ["a", "a"]


def test_a_copy_beside_its_file_is_refused(tmp_path):
    written(tmp_path / "a.csv.gz", gzip.compress(shard(tmp_path / "a.csv", "a").read_bytes()))
    with pytest.raises(fk.DataError, match=r"a\.csv\.gz looks like a copy"):
        read_as(X, tmp_path)


@pytest.mark.parametrize("names", [("a.csv", "a.zip"), ("a.csv.bz2", "a.csv.gz")])
def test_so_are_two_packings_of_one_file(names, tmp_path):
    for name in names:
        written(tmp_path / name, "x\n1\n")
    with pytest.raises(fk.DataError, match="looks like a copy"):
        read_as(fk.Categorical("x"), tmp_path)


def test_a_broken_link_is_not_passed_over(tmp_path):
    written(tmp_path / "a.csv", "x\n1\n")
    (tmp_path / "b.csv").symlink_to(tmp_path / "gone.csv")
    with pytest.raises(FileNotFoundError, match=r"b\.csv"):
        read_as(fk.Categorical("x"), tmp_path)


def test_a_folder_may_have_brackets_in_its_name(tmp_path):
    written(tmp_path / "run1/a.csv", "x\nother\n")
    written(tmp_path / "run[1]/a.csv", "x\nown\n")
    assert read_as(fk.Categorical("x"), tmp_path / "run[1]/*.csv") == ["own"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("\ufeffx,z\na,1\n\ufeffx,z\nb,0\n", "header stands here again"), ('z,x\n1,"a b', "not closed")],
)
def test_files_that_were_joined_or_cut_are_refused(text, message, tmp_path):
    with pytest.raises(fk.DataError, match=message):
        read_as(fk.Categorical("x"), written(tmp_path / "a.csv", text))


def test_files_of_one_column(tmp_path):
    assert read_as(fk.MultiValued("x"), written(tmp_path / "a.csv", "x\na|b\nc|d|e\nf\n")) == ["a|b", "c|d|e", "f"]
    path = written(tmp_path / "b.csv", "a\nX\nc\n")
    assert read_as(fk.Categorical("x"), fk.Files(path, columns=["x"])) == ["a", "X", "c"]


def test_shards_go_by_their_numbers(tmp_path):
    names = [f"month={month}/part-{part}.csv" for month in (2, 10) for part in (0, 2, 10)]
    for name in names:
        shard(tmp_path / name, name)
    assert read_as(X, tmp_path) == names


def test_hidden_files_are_read_only_where_the_pattern_asks_for_them(tmp_path):
    shard(tmp_path / "_a.csv", "hidden"), shard(tmp_path / "b.csv", "plain")
    assert (read_as(X, f"{tmp_path}/*.csv"), read_as(X, f"{tmp_path}/_*.csv")) == (["plain"], ["hidden"])


@pytest.mark.parametrize("path", ["", "table", "table/data", "table/data/day=1/*.parquet", "**/*.parquet"])
@pytest.mark.parametrize(
    ("name", "marker"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")],
)
def test_a_table_format_is_refused_by_name(name, marker, path, tmp_path):
    (tmp_path / "table/data/day=1").mkdir(parents=True)
    pq.write_table(pa.table({"x": ["old"]}), file := tmp_path / "table/data/day=1/a.parquet")
    written(tmp_path / "table" / marker, "")
    with pytest.raises(fk.DataError, match=f"{name} format.*live rows"):
        read_as(X, f"{tmp_path}/{path}")
    assert read_as(X, [file]) == ["old"]  # a list of the live files is the user's own choice


@pytest.mark.parametrize("ending", ["csv.gz", "csv.bz2", "csv.zst", "csv.xz", "jsonl.gz", "tfrecord.gz", "zip"])
def test_an_empty_compressed_shard_is_an_error(ending, tmp_path):
    shard(tmp_path / "a.csv", "a"), written(tmp_path / f"b.{ending}", b"")
    with pytest.raises(fk.DataError, match=f"b.{ending} is truncated"):
        read_as(X, tmp_path)


@pytest.mark.parametrize(
    "change", [lambda path: os.truncate(path, 0), lambda path: written(path, '{"x": "b"}\n' * 9**6)]
)
def test_a_file_that_changes_as_it_is_read_is_an_error(change, tmp_path):
    path = written(tmp_path / "a.jsonl", '{"x": "a"}\n' * 200_000)
    batches = fk.Schema([X], "y").read(path, labelled=False)
    next(batches)
    change(path)
    with pytest.raises(fk.DataError, match="changed while it was read"):
        list(batches)


@pytest.mark.parametrize("before", [0, 100])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (['"best shoes', "b", 'tv 27"'], "quotes join 3 lines that could each be a row"),
        (['"best" shoes'], "a quote is not closed"),
        (['"27\\" tv"'], "as Spark does"),
    ],
)
def test_quotes_that_may_be_text_are_refused_until_the_user_says(cells, message, before, tmp_path):
    cells = ["a"] * before + cells
    path = written(tmp_path / "a.tsv", "x\ty\n" + "".join(f"{cell}\t0\n" for cell in cells))
    with pytest.raises(fk.DataError, match=f"line {before + 2}: .*{message}"):
        read_as(X, path)
    assert read_as(X, fk.Files(path, quoted=False)) == cells


def test_quotes_that_are_in_order_are_read(tmp_path):
    path = written(tmp_path / "a.csv", 'y,x\n0,27" tv\n1,"say ""hi"""\n0,"two\nlines"\n')
    assert read_as(X, path) == ['27" tv', 'say "hi"', "two\nlines"]
    assert read_as(X, fk.Files(written(path, 'y,x\n0,"a\nb,c"\n'), quoted=True)) == ["a\nb,c"]


@pytest.mark.parametrize("seed", range(20))
def test_the_strict_reading_agrees_with_pythons_csv_module(seed):
    random, text = np.random.default_rng(seed), io.StringIO(newline="")
    rows = [["".join(random.choice(list('ab,"\n '), random.integers(6))) for _ in range(3)] for _ in range(30)]
    csv.writer(text, quoting=[csv.QUOTE_MINIMAL, csv.QUOTE_ALL][seed % 2]).writerows(rows)
    text.seek(0)
    assert [record.cells for record in csv_records.records(text, ",", quoted=True)] == rows


def test_a_header_in_the_middle_is_no_row(tmp_path):
    with pytest.raises(fk.DataError, match="line 3: the header stands here again"):
        read_as(X, written(tmp_path / "a.csv", "x,z\na,b\n" * 2))


def test_a_file_without_a_header_must_be_as_wide_as_in_training(tmp_path):
    schema = fk.Schema([fk.Categorical("column1"), fk.Categorical("column2")], "column0")
    training = written(tmp_path / "a.csv", "0,a,b,1\n1,b,a,2\n" * 2)
    narrow = written(tmp_path / "b.csv", "a,b,1\nb,a,2\n" * 2)
    fk.FieldEncoder.fit(schema, training).save(tmp_path / "encoder")
    model = randomized(fk.models.fm(fk.FieldEncoder.load(tmp_path / "encoder")))
    with pytest.raises(fk.DataError, match="has 3 columns and the training data had 4"):
        fk.predict(model, narrow)
    named = fk.Files(narrow, columns=["column1", "column2", "column3"])
    np.testing.assert_array_equal(fk.predict(model, named), fk.predict(model, training))
    with pytest.raises(fk.DataError, match="has 3 columns and an earlier one has 4"):
        fk.FieldEncoder.fit(schema, [training, written(narrow, "0,a,b\n")])


def test_given_columns_beat_a_row_that_looks_like_a_header(tmp_path):
    path = written(tmp_path / "a.csv", "0,u1,home\n1,u2,x\n0,u3,y\n")
    assert read_as(X, fk.Files(path, columns=["y", "x", "page"])) == ["u1", "u2", "u3"]
    assert read_as(X, fk.Files(written(path, "y,x,page\n0,u1,home\n"), columns=["y", "x", "page"])) == ["u1"]


def test_a_delimiter_of_several_characters(tmp_path):
    titles = ['"Cats" (1998)', "Net, The: Part 2", 'The 12" Record']
    path = written(tmp_path / "films.dat", "".join(f"{n}::{title}::Drama|War\n" for n, title in enumerate(titles)))
    assert read_as(fk.Categorical("column1"), path) == titles
    assert read_as(X, fk.Files(written(path, "y||x\n0||a|b\n"), delimiter="||")) == ["a|b"]
    assert read_as(X, written(path, "x\nfe80::1\nfe80::2\n")) == ["fe80::1", "fe80::2"]
    with pytest.raises(fk.DataError, match="line 3: the row has 3 cells, not 2"):
        read_as(X, written(path, "y::x\n0::a\n1::b::c\n"))


def test_formats_are_known_by_their_first_bytes(tmp_path):
    pq.write_table(pa.table({"x": ["a"]}), tmp_path / "df.parquet.gzip", compression="gzip")
    written(tmp_path / "part-00000", '{"x": "a"}\n')
    with tf.io.TFRecordWriter(str(tmp_path / "data_tfrecord-00000-of-00001.gz"), "GZIP") as writer:
        writer.write(serialized_example({"x": {"bytes_list": {"value": [b"a"]}}}))
    assert read_as(X, tmp_path) == ["a"] * 3
    assert fk.Schema.infer(written(tmp_path / "a.txt", "1\n0 0:3:1 1:7:1\n"), "label").field_names == (
        "field0",
        "field1",
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 3:1 10:0.5\n", "libsvm"),
        ("# made by hand\n-1 qid:4 3:1\n", "libsvm"),
        ("-1 |u u1 |i i2 price:3.5\n", "Vowpal Wabbit"),
        ("1 2.0 'tag| price:3.5 new\n", "Vowpal Wabbit"),
        ("FEA1", "Feather file of version 1"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_formats_that_are_not_read_are_named(text, name, tmp_path):
    with pytest.raises(fk.DataError, match=name):
        fk.Schema.infer(written(tmp_path / "a.txt", text * 3), "column0")


def test_a_long_line_names_the_limit_and_the_process_keeps_its_settings(tmp_path):
    filters, limit = list(warnings.filters), csv.field_size_limit()
    rows = "x,y\n" + "a,0\n" * 100
    assert len(read_as(X, written(tmp_path / "a.csv", rows + '"two\nlines' + "x" * 2 * limit + '",0\n'))) == 101
    with pytest.raises(fk.DataError, match="line 102: the line is over the limit of 8 MB"):
        read_as(X, written(tmp_path / "a.csv", rows + "x" * 17_000_000 + ",0\n"))
    assert (warnings.filters, csv.field_size_limit()) == (filters, limit)


def test_an_empty_source_is_named(tmp_path):
    empty = written(tmp_path / "empty.csv", "x,y\n")
    for call in (
        lambda: fk.train(empty, "y"),
        lambda: fk.train({"x": ["a", "b"], "y": [0, 1]}, "y", valid=empty, verbose=False),
        lambda: fk.FieldEncoder.fit(fk.Schema([X], "y"), empty),
    ):
        with pytest.raises(fk.DataError, match=r"no rows in .*empty\.csv"):
            call()


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda **options: open("/dev/full", "wb", **options))  # noqa: SIM115
    with pytest.raises(OSError, match=r"temporary folder.*No space left.*TMPDIR"):
        fk.train(shard(tmp_path / "a.csv", "a", "b"), "y")


class Store(pyarrow.fs.FileSystemHandler):
    """A local folder that counts its reads, as an object store counts requests."""

    def __init__(self):
        self.reads, self.fails_after = 0, None

    def get_type_name(self):
        return "store"

    def normalize_path(self, path):
        return path

    def get_file_info(self, paths):
        return pyarrow.fs.LocalFileSystem().get_file_info(paths)

    def open_input_file(store, path):
        class Counted(io.FileIO):
            def read(self, size=-1):
                store.reads += 1
                if store.fails_after is not None and store.reads > store.fails_after:
                    raise OSError(f"When reading from key '{path}': AWS Error ACCESS_DENIED")
                return super().read(size)

        return pa.PythonFile(Counted(path), "r")


Store.__abstractmethods__ = frozenset()  # reading needs no others


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.csv.gz", "a.parquet"])
def test_an_object_store_gets_few_requests_and_is_not_called_corrupt(name, tmp_path):
    values = [f"{value:x}" for value in np.random.default_rng(0).integers(2**60, size=200_000)]
    text = "".join(f'{{"x": "{value}"}}\n' for value in values) if name == "a.jsonl" else "\n".join(["x", *values])
    written(tmp_path / name, gzip.compress(text.encode(), 1) if name.endswith("gz") else text)
    if name == "a.parquet":
        pq.write_table(pa.table({"x": values}), tmp_path / name)
    store = Store()
    source = fk.Files(str(tmp_path / name), filesystem=pyarrow.fs.PyFileSystem(store))
    assert read_as(X, source) == values
    assert store.reads < 12
    for fails_after in (0, 1):
        store.reads, store.fails_after = 0, fails_after
        with pytest.raises(OSError, match=r"could not be read.*ACCESS_DENIED"):
            read_as(X, source)


def test_small_files_share_a_batch_and_keep_their_places(tmp_path):
    for number in range(20):
        shard(tmp_path / f"{number}.csv", 1, "oops" if number == 13 else 2)
    assert len(list(fk.Schema([X], "y").read(tmp_path))) == 1
    with pytest.raises(fk.DataError, match=r'13\.csv, line 3, column "x": "oops"'):
        read_as(fk.Numeric("x"), tmp_path)


def test_counting_spills_by_bytes_too(monkeypatch):
    monkeypatch.setattr(counting, "RUN_BYTES", 50_000)
    counter = counting.TokenCounter()
    for part in range(10):
        counter.add([(0, pa.array([f"{part * 20 + i:01000}" for i in range(40)]).dictionary_encode(), None)])
    parts = list(counter.totals())
    assert max(part["token"].nbytes for part in parts) < 100_000
    assert (sum(map(len, parts)), sum(part["count"].to_numpy().sum() for part in parts)) == (220, 400)


@pytest.mark.parametrize("seed", range(6))
def test_a_line_break_in_a_cell_may_lie_anywhere_among_the_pieces(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 256)
    monkeypatch.setattr(delimited, "_SCANNED_AT_ONCE", 64)
    cells = [f"cell {number}" for number in range(200)]
    cells[np.random.default_rng(seed).integers(200)] = "a long cell\n" * 12 + "of many lines"
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("y", "x"), *((0, cell) for cell in cells)])
    assert read_as(X, tmp_path / "a.csv") == cells


@pytest.mark.parametrize("format", ["%d.%m.%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("typed_side", ["log", "table"])
def test_train_refuses_a_join_of_typed_dates_with_dates_in_a_local_format(typed_side, format):
    typed = [datetime.date(2024, 3, day) for day in range(10, 15)]
    local = [day.strftime(format) for day in typed]
    in_log, in_table = (typed, local) if typed_side == "log" else (local, typed)
    rows = fk.join({"day": in_log * 20, "y": [0, 1] * 50}, {"day": in_table, "sky": list("abcde")}, "day")
    with pytest.raises(fk.DataError, match=r"100% of the rows.*lacks, such as day=.*has day=.*Write the keys alike"):
        fk.train(rows, "y", verbose=False)


def test_a_joined_table_may_lie_in_partitions(tmp_path):
    for brand, item in (("acme", "a"), ("zeta", "b")):
        written(tmp_path / f"brand={brand}/part.csv", f"item,size\n{item},{item}4\n")
        written(tmp_path / f".by_key/item={item}/part.csv", f"size\n{item}4\n")
    assert read_as(fk.Categorical("brand"), fk.join({"item": ["b", "a"]}, tmp_path, "item")) == ["zeta", "acme"]
    assert read_as(fk.Categorical("size"), fk.join({"item": ["b", "a"]}, tmp_path / ".by_key", "item")) == ["b4", "a4"]
