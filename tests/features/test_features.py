import collections
import datetime
import json
import math

import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.features import counting
from tests.support import EVERY_KIND, ids_of


def fitted(field, values, weights=None, **more):
    columns = {"x": values, "y": [i % 2 for i in range(len(values))], "w": weights or [1] * len(values), **more}
    return fk.FieldEncoder.fit(fk.Schema([field], "y", "w" if weights else None), columns)


def ids(encoder, values):
    return ids_of({"x": values}, encoder)["ids"].squeeze().tolist()


def test_threshold_cap_and_counts():
    values = list("aaaabbbccd")
    encoder = fitted(fk.Categorical("x"), values)
    assert ids(encoder, list("abcde")) == [1, 2, 3, 0, 0]
    assert encoder.vocabulary("x").counts.tolist() == [1, 4, 3, 2]
    assert fitted(fk.Categorical("x", max_size=2), values).vocabulary("x").counts.tolist() == [3, 4, 3]
    weighted = fitted(fk.Categorical("x"), values, [1] * 9 + [5]).vocabulary("x")
    assert (weighted.tokens.to_pylist(), weighted.counts.tolist()) == (list("dabc"), [0, 5, 4, 3, 2])


def test_counts_are_exact_when_they_spill_to_disk(monkeypatch):
    monkeypatch.setattr(counting, "RUN_TOKENS", 2000)
    values = np.random.default_rng(0).zipf(1.2, 150_000).astype(str).tolist()
    vocabulary = fitted(fk.Categorical("x", min_count=3), values).vocabulary("x")
    expected = {token: count for token, count in collections.Counter(values).items() if count >= 3}
    assert dict(zip(vocabulary.tokens.to_pylist(), vocabulary.counts[1:])) == expected
    assert vocabulary.counts.sum() == len(values)


def test_hashing_needs_no_vocabulary():
    found = ids(fitted(fk.Categorical("x", hash_buckets=7), ["a", "b"]), [str(i) for i in range(700)])
    assert set(found) == set(range(1, 8))


def test_quantile_buckets_are_even_and_missing_has_its_own():
    values = [*np.random.default_rng(0).lognormal(size=100_000), np.nan, np.nan]
    encoder = fitted(fk.Numeric("x", buckets=10), values)
    counts = np.bincount(ids(encoder, values))
    assert counts[:2].tolist() == [0, 2]
    np.testing.assert_allclose(counts[2:], [10_000] * 10, rtol=0.01)
    np.testing.assert_array_equal(counts, encoder.vocabulary("x").counts)
    assert ids(encoder, [-1e30, 1e30]) == [2, 11]


def test_log_squared_buckets_are_the_papers():
    values = [*range(-2, 3000), *np.random.default_rng(0).integers(10**7, size=3000).tolist()]
    expected = [math.ceil(math.log(x) ** 2 + 1) if x > 2 else x for x in values]
    found = ids(fitted(fk.Numeric("x", encoding="log_squared", min_count=1), values), values)
    assert len(set(zip(expected, found))) == len(set(expected)) == len(set(found))


def test_a_scaled_number_is_standardised_and_clipped():
    encoder = fitted(fk.Numeric("x", encoding="scaled"), [1.0, 3.0, np.nan, np.nan])
    features = ids_of({"x": [0.0, 2.5, 100.0, np.nan]}, encoder)
    assert features["values"].ravel().tolist() == [-2, 0.5, 5, 1]
    assert features["ids"].ravel().tolist() == [2, 2, 2, 1]


@pytest.mark.parametrize(("pooling", "divisor"), [("sum", 1), ("mean", 7), ("sqrtn", 5)])
def test_pooling(pooling, divisor):
    field = fk.MultiValued("x", weights="v", pooling=pooling, min_count=1)
    encoder = fitted(field, ["a|b", "a"], v=["1|1", "1"])
    features = ids_of({"x": ["b| a", "", "c"], "v": ["3|-4", "", "2"]}, encoder)
    assert features["list0_ids"].tolist() == [[2, 1], [0, 0], [0, 0]]
    np.testing.assert_allclose(features["list0_values"][:2], [[3 / divisor, -4 / divisor], [0, 0]])
    with pytest.raises(fk.DataError, match='row 1, column "v": 1 weights for the 2 items'):
        ids_of({"x": ["a|b"], "v": ["1"]}, encoder)


def test_shared_fields_read_one_table(encoder):
    layer = fk.layers.FieldEmbedding(encoder, 3)
    row = {name: [np.nan if kind == "float32" else ""] for name, kind in EVERY_KIND.input_types.items()}
    embeddings = layer(ids_of(row | {"item": ["i3"], "history": ["i3"]}, encoder))[0]
    np.testing.assert_array_equal(*(embeddings[encoder.layout.names.index(name)] for name in ("item", "history")))
    assert layer.count_params() == 3 * sum(len(encoder.vocabulary(n)) for n in encoder.layout.names if n != "history")


def test_timestamps_match_pythons_calendar():
    random = np.random.default_rng(0)
    moments = [
        datetime.datetime(1899, 1, 1) + datetime.timedelta(minutes=int(m))
        for m in random.integers(2 * 10**8, size=2000)
    ]
    zones = [datetime.timezone(datetime.timedelta(minutes=15 * int(q))) for q in random.integers(-48, 56, size=1000)]
    aware = [moment.replace(tzinfo=zone) for moment, zone in zip(moments, zones)]
    expected = [[m.isoweekday(), m.hour + 1] for m in (*moments, *(m.astimezone(datetime.UTC) for m in aware))]
    encoder = fitted(fk.Timestamp("x"), ["2024-01-01", ""])
    assert ids(encoder, [moment.isoformat() for moment in (*moments, *aware)]) == expected
    assert ids(fitted(fk.Timestamp("x", format="epoch"), [0, 1]), [0, 90_000, None]) == [[4, 1], [5, 2], [0, 0]]


def test_the_encoder_runs_the_same_in_a_tf_data_map(encoder, requests):
    columns = {name: tf.constant(requests[name]) for name in EVERY_KIND.input_columns}
    encode = tf.autograph.experimental.do_not_convert(lambda raw: encoder(raw))
    (features,) = tf.data.Dataset.from_tensors(columns).map(encode).as_numpy_iterator()
    np.testing.assert_equal(features, ids_of(requests, encoder))


def test_inference():
    random, rows = np.random.default_rng(0), 3000
    seconds = 1_700_000_000 + 60 * np.arange(rows)
    columns = {
        "click": random.integers(2, size=rows),
        "request": [f"{number:x}" for number in random.integers(2**60, size=rows)],
        "row_id": np.arange(rows),
        "uuid": [f"u{i}" for i in range(rows)],
        "u": random.integers(500, size=rows),
        "f7": random.integers(10**5, 10**6, size=2000)[random.integers(2000, size=rows)],
        "zip": [f"{number:05d}" for number in random.integers(300, size=rows)],
        "temperature": random.normal(size=rows),
        "bytes": random.permutation(rows) * 7,
        "f8": random.lognormal(8, 1, size=rows).astype(int),
        "seen": np.datetime_as_string(seconds.astype("datetime64[s]")),
        "ts": seconds,
        "genres": ["|".join(random.choice(list("abcdef"), 3)) for _ in range(rows)],
        "slot": random.integers(4, size=rows),
    }
    schema = fk.Schema.infer(columns, "click", overrides=[fk.Categorical("uuid"), fk.Numeric("slot")])
    assert schema.fields == (
        *map(fk.Categorical, ("uuid", "u", "f7", "zip")),
        *map(fk.Numeric, ("temperature", "bytes", "f8")),
        fk.Timestamp("seen"),
        fk.Timestamp("ts", format="epoch"),
        fk.MultiValued("genres"),
        fk.Numeric("slot"),
    )
    dropped = [
        line.split()[0] for line in str(schema).splitlines() if "dropped" in line and "unique for each row" in line
    ]
    assert dropped == ["request", "row_id"]
    assert schema.override(fk.Numeric("u"), ignore=["zip"]).fields[1:3] == (fk.Numeric("u"), fk.Categorical("f7"))


def test_schemas_and_encoders_are_stored_readably(encoder, requests, tmp_path):
    EVERY_KIND.save(tmp_path / "schema.json")
    stored = json.loads((tmp_path / "schema.json").read_text())
    assert (stored["format_version"], stored["fields"][0]["kind"]) == (3, "Categorical")
    assert fk.Schema.load(tmp_path / "schema.json") == EVERY_KIND
    with pytest.raises(ValueError, match="format version 4"):
        fk.Schema.from_dict(stored | {"format_version": 4})
    encoder.save(tmp_path)
    np.testing.assert_equal(ids_of(requests, fk.FieldEncoder.load(tmp_path)), ids_of(requests, encoder))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fk.Schema(["user"], "click"), "needs a list of fields"),
        (lambda: fk.Schema([fk.Categorical("click")], "click"), "used 2 times"),
        (lambda: fk.Schema([fk.Categorical("a", share="b")], "click"), "share must name"),
        (lambda: fk.Schema([fk.Numeric(f"x{i}") for i in range(1001)], "click"), "limit is 1,000"),
        (lambda: fk.Numeric("x", encoding="log"), "'quantile', 'levels', 'log_squared', 'scaled'"),
        (lambda: fk.Categorical("x", min_count=0), "min_count must be"),
    ],
)
def test_wrong_schemas(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("ctr_7_day", lambda i: f"0.{i + 100}", fk.Numeric("ctr_7_day")),
        ("x", lambda i: f"20240517T09{i % 60:02}{i // 60:02}Z", fk.Timestamp("x")),
        ("x", lambda i: f"Fri May 17 09:{i % 60:02}:{i // 60:02} 2024", fk.Timestamp("x")),
        (
            "x",
            lambda i: f"17/May/2024:09:{i % 60:02}:{i // 60:02} +0000",
            fk.Timestamp("x", format="%d/%b/%Y:%H:%M:%S %z"),
        ),
        ("x", lambda i: f"{1 + i % 28}/05/2024", fk.Timestamp("x", format="%d/%m/%Y")),
        ("x", lambda i: f"promo-2024-05-{10 + i % 9}", fk.Categorical("x")),
        ("x", lambda i: f"{100 + i},205,317", fk.MultiValued("x", separator=",")),
        ("store_num", lambda i: str(i % 90), fk.Categorical("store_num")),
    ],
)
def test_inference_of_columns_that_look_like_another_kind(name, value, expected):
    columns = {"y": [0, 1] * 150, name: list(map(value, range(300)))}
    schema = fk.Schema.infer(columns, "y")
    assert schema.fields == (expected,)
    assert fk.FieldEncoder.fit(schema, columns).totals.rows == 300


def test_a_column_that_a_timestamp_repeats_is_dropped_with_its_reason():
    schema = fk.Schema.infer({"y": [0, 1], "at": ["2024-01-01", "2024-01-02"], "at_hour": [0, 0]}, "y")
    assert schema.fields == (fk.Timestamp("at"),)
    assert "rename the column" in str(schema)


@pytest.mark.parametrize("odd", ["1 234,5", "3.5 EUR", "#DIV/0!", "?", "3.5k"])
def test_oddly_written_numbers_are_an_error_not_categories(odd):
    columns = {"y": [0, 1] * 20, "x": ["1.5", "2.25", "0.5"] * 13 + [odd]}
    with pytest.raises(fk.DataError, match=r'row 40, column "x".*is not a number'):
        fk.FieldEncoder.fit(fk.Schema.infer(columns, "y"), columns)
