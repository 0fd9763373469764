"""A value is read as what it means, whoever wrote it and whatever stands beside it."""

import decimal
import json
import unicodedata
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.sources.values import unicode_forms
from tests.support import ids_of, job, randomized, read_as, serve, written

RANDOM = np.random.default_rng(0)
LISTS = [[f"t{x}" for x in RANDOM.choice(30, RANDOM.integers(0, 25), replace=False)] for _ in range(400)]


def inferred(values, name="x"):
    return fk.Schema.infer({name: values, "other": ["a"] * len(values), "y": np.arange(len(values)) % 2}, "y").fields[0]


@pytest.mark.parametrize(
    "spell",
    [str, json.dumps, lambda x: str(np.array(x)), lambda x: str(tuple(x)), lambda x: str(list(np.array(x))), " ".join],
    ids=["python", "json", "numpy", "tuple", "numpy's strings", "spaces"],
)
def test_lists_in_cells(spell, tmp_path):
    pd.DataFrame({"x": map(spell, LISTS), "z": "a", "y": np.arange(400) % 2}).to_csv(tmp_path / "a.csv", index=False)
    field = fk.Schema.infer(tmp_path / "a.csv", "y").fields[0]
    assert read_as(field, tmp_path / "a.csv") == [field.separator.join(items) for items in LISTS]


def test_items_in_brackets_keep_their_text():
    cells = [str(["it's", 'a "b"', "x, y", None]), json.dumps(["é", "😀", 7]), "[1. 2.]", "{3,4}", "[]", "[UNK]", "a|b"]
    assert read_as(fk.MultiValued("x"), {"x": cells}) == [
        'it\'s|a "b"|x, y|',
        "é|😀|7",
        "1|2",
        "3|4",
        "",
        "[UNK]",
        "a|b",
    ]
    weighted = fk.Schema([fk.MultiValued("x", weights="w")], "y").read({"x": ["['a', 'b']"], "w": ["[0.5, 2]"]}, False)
    assert next(weighted).table.to_pylist() == [{"x": "a|b", "w": "0.5|2"}]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"[{', '.join(items)}]" for items in LISTS], "not quoted"),
        ([str(np.arange(i, i + 2000)) for i in range(30)], "cut short"),
        (["|".join(f"{item}:{RANDOM.random():.3f}" for item in items) for items in LISTS], r"token:weight.*weights="),
        (["|".join(f"{item}={RANDOM.random():.3f}" for item in items) for items in LISTS], "token:weight"),
        ([json.dumps({item: RANDOM.random() for item in items}) for items in LISTS], "token:weight"),
        ([RANDOM.normal(size=2 + row % 5) for row in range(100)], "floats that differ in length"),
        ([[[1, 2], [3]]] * 30, "lists of lists"),
    ],
)
def test_cells_that_no_kind_reads_rightly_are_refused(cells, message):
    with pytest.raises(fk.DataError, match=message):
        inferred(cells)
    assert fk.Schema.infer({"x": cells, "z": ["a"] * len(cells), "y": [0] * len(cells)}, "y", ignore=["x"]).fields


def test_an_item_that_holds_the_separator_is_refused_in_any_batch(tmp_path):
    for rows in ([["a|b"]], [["a|b"], ["a", "c"]], ["['a|b']"]):
        with pytest.raises(fk.DataError, match=r"row 1.*holds the separator"):
            read_as(fk.MultiValued("x"), {"x": rows})
    mixed = written(tmp_path / "a.jsonl", '{"x": "a|b"}\n{"x": ["c", "d"]}\n')
    assert read_as(fk.MultiValued("x"), mixed) == ["a|b", "c|d"]


@pytest.mark.parametrize(
    ("column", "tokens"),
    [
        (pa.array(map(decimal.Decimal, ["70", "0", "2.50"]), pa.decimal128(38, 10)), ["70", "0", "2.5"]),
        (pa.array(["a", None, "b"], pa.string_view()), ["a", "", "b"]),
        (pa.array([b"a", None, b"b"], pa.binary_view()), ["a", "", "b"]),
        (pa.array([["a"], None, ["b", "c"]], pa.list_view(pa.string_view())), ["a", "", "b|c"]),
        (pa.compute.run_end_encode(pa.array(["a", "a", "b"])), ["a", "a", "b"]),
        (pa.array(np.float16([1, 2.5, 3])), ["1", "2.5", "3"]),
        (pa.array([uuid.UUID(int=7).bytes] * 3, pa.uuid()), [str(uuid.UUID(int=7))] * 3),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrows_other_types(column, tokens):
    table = pa.table({"x": column, "y": [0, 1, 0]})
    assert fk.Schema.infer(table, "y").field_names == ("x",)
    assert read_as(fk.MultiValued("x"), table) == tokens


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-17 09:30:00 UTC+02:00",
        "2024-05-17 09:30 UTC +2",
        "2024-05-17 09:30 gmt+2",
        "2024-05-17 05:30 GMT−2",
        "Fri May 17 2024 09:30:00 GMT+0200 (Central European Summer Time)",
        "2024-05-17 09:30:00 +0200 CEST",
        "2024-05-17T09:30:00+02:00[Europe/Paris]",
        "Fri, 17 May 2024 07:30:00 GMT",
    ],
)
def test_zone_offsets(text):
    (found,) = read_as(fk.Timestamp("x"), {"x": [text]})
    assert pd.Timestamp(found) == pd.Timestamp("2024-05-17 07:30Z")
    assert inferred([text] * 2) == fk.Timestamp("x")


@pytest.mark.parametrize("text", ["2024-05-17 09:30 EST", "2024-05-17 09:30 CET+1", "45429.5"])
def test_a_moment_that_is_not_clear_is_refused(text):
    with pytest.raises(fk.DataError, match="its zone is no offset"):
        read_as(fk.Timestamp("x"), {"x": [text]})


def test_a_format_beats_iso():
    field = fk.Timestamp("x", format="%Y-%d-%m")
    assert read_as(field, {"x": ["2024-05-06", "2024-06-05T00:00:00"]}) == ["2024-06-05T00:00:00"] * 2
    with pytest.raises(fk.DataError, match="does not match the format"):
        read_as(field, {"x": ["2024-05-25"]})


def test_spreadsheet_serials_under_the_name_of_a_date():
    serials = 45_429 + np.arange(100) / 24
    field = inferred(serials, "order_date")
    assert read_as(field, {"order_date": serials})[:14:13] == ["2024-05-17 00:00:00", "2024-05-17 13:00:00"]
    assert inferred(serials, "mileage") == fk.Numeric("mileage")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["−3.5", "(3.5)", "3.5-", "+3.5", "35e-1"], [-3.5, -3.5, -3.5, 3.5, 3.5]),
        (["$1,234.50", "-$2", "($3.00)", "$ 4"], [1234.5, -2, -3, 4]),
        (["1 234,5", "1\u00a0234,5\u00a0€", "1.234,5", ",5"], [1234.5, 1234.5, 1234.5, 0.5]),
        (["1'234.5", "1,23,456", "12.5%", "50 %"], [1234.5, 123_456, 0.125, 0.5]),
    ],
)
def test_numbers_in_their_usual_spellings(cells, numbers):
    assert read_as(fk.Numeric("x"), {"x": cells}) == numbers
    assert inferred(cells * 10) == fk.Numeric("x")


def test_amounts_in_two_currencies_are_refused():
    with pytest.raises(fk.DataError, match=r'row 2.*"€3" is in another currency'):
        read_as(fk.Numeric("x"), {"x": ["$3", "€3"]})


@pytest.mark.parametrize("pair", [("0.000000e+00", "1.000000e+00"), ("−1", "+1.0"), ("-0.0", "1."), ("FALSCH", "WAHR")])
def test_labels_in_their_usual_spellings(pair):
    (batch,) = fk.Schema([fk.Categorical("x")], "y").read({"x": ["a", "b"], "y": list(pair)})
    assert batch.table["y"].to_pylist() == [0, 1]


@pytest.mark.parametrize(("training", "outcome"), [("2.5", "2"), ("2,5", "2000")])
def test_a_model_never_reads_one_cell_in_two_ways(training, outcome):
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Numeric("x")], "y"), {"x": [training] * 2, "y": [0, 1]})
    found = set()
    for others in ([], ["2.5"], ["2,5"]):
        try:
            found.add(f"{next(encoder.read({'x': ['2.000', *others]}, labelled=False)).table['x'][0].as_py():g}")
        except fk.DataError as error:
            assert "decimal=" in str(error)
    assert found == {outcome}


COLUMNS = {
    "quantity": RANDOM.lognormal(7, 1, 3000).astype(int).astype(str),
    "ids": RANDOM.integers(10_000, 12_000, 3000).astype(str),
    "few fractions": RANDOM.choice(["0.5", "1.5", "2.5"], 3000),
    "few dates": RANDOM.choice(["2024-05-17", "2024-05-18"], 3000),
    "epoch": (1_700_000_000 + RANDOM.integers(10**6, size=3000)).astype(str),
    "lists": np.array([",".join(items[:4]) for items in LISTS]),
}


@pytest.mark.parametrize("odd", ["?", "not known", "007", "1.5", "0", "9999999999999999999", "99999999", "a, b"])
@pytest.mark.parametrize("column", COLUMNS)
def test_one_odd_cell_does_not_change_a_columns_kind(column, odd):
    name, values = "time" if column == "epoch" else "x", COLUMNS[column].tolist()
    assert inferred([*values[:7], odd, *values[7:]], name) == inferred(values, name)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("price.idx", 90 + RANDOM.random(26).round(3), fk.Numeric),
        ("Unnamed: 3", RANDOM.random(26), fk.Numeric),
        ("clicks_per_user_id", RANDOM.integers(500, size=200), fk.Numeric),
        ("day_total_bytes", RANDOM.integers(10**9, 2 * 10**9, 200), fk.Numeric),
        ("created_by", RANDOM.integers(10**9, 2 * 10**9, 200), fk.Categorical),
        ("app_version", ["4.1", "4.10", "4.2"], fk.Categorical),
        ("app_version", ["4.1", "4.10", "4.100", "5.2"], fk.Categorical),
        ("category_id", ["1.1", "1.10", "1.2"], fk.Categorical),
        ("user_id", [*map(str, range(300)), "1.5", "2.5", "3.5", "4.5"], fk.Categorical),
        ("load_time_ms", RANDOM.integers(32_000, 50_000, 200), fk.Numeric),
        ("revenue", [0.0] * 2000 + [4.99, 9.99, 19.99], fk.Numeric),
        ("size", ["6", "6.5", "7", "7.5", "8", "8.5", "9", "S", "M", "L"] * 9, fk.Categorical),
        ("storage", ["16 GB", "32 GB", "1.5 TB"] * 9, fk.Categorical),
        ("postcode", [f"SW{i % 20} {i % 7}AA" for i in range(140)], fk.Categorical),
        ("place", [f"Town{i % 31}, S{i % 5}" for i in range(155)], fk.Categorical),
        ("opening", [f"{i % 24:02}:{i % 60:02} {i % 23:02}:{i % 59:02}" for i in range(300)], fk.Categorical),
        ("city", ["New York", "New Haven", "York", "San Luis Obispo"], fk.Categorical),
    ],
)
def test_a_word_in_the_name_does_not_overrule_the_values(name, values, kind):
    assert inferred(list(values) * 3, name) == kind(name)


def test_a_name_that_ends_as_a_time_may_hold_any_other_word():
    field = inferred([*COLUMNS["epoch"], "-1"], "bid_time")
    assert field == fk.Timestamp("bid_time", format="epoch")
    assert read_as(field, {"bid_time": [0, -1]}) == ["1970-01-01 00:00:00", ""]


def test_ids_with_commas_are_lists_and_no_fractions():
    cells = [",".join(map(str, RANDOM.integers(40, size=RANDOM.integers(1, 3)))) for _ in range(2000)]
    assert inferred(cells, "tag_ids") == fk.MultiValued("tag_ids", separator=",")


def test_commas_under_a_name_that_says_nothing(tmp_path):
    random = np.random.default_rng(0)
    one_or_two, up_to_three = (
        [",".join(map(str, random.integers(60, size=size))) for size in random.choice([1, 2, 3], 2000, p=shares)]
        for shares in ([0.8, 0.2, 0], [0.8, 0.19, 0.01])
    )
    assert inferred(up_to_three) == fk.MultiValued("x", separator=",")
    for cells in (one_or_two, ["300,250", "728,90"] * 20):
        with pytest.raises(fk.DataError, match=r'"x".*MultiValued.*Numeric.*Categorical'):
            inferred(cells)
    for cells in (["1,05", "2,5", "3"], ["1,5", "20,0"], ["1,234", "567"]):
        assert inferred(cells * 20) == fk.Numeric("x")
    path = written(tmp_path / "a.csv", "x;y\n" + "2,5;0\n1,25;1\n3;0\n" * 20)
    assert fk.Schema.infer(path, "y").fields == (fk.Numeric("x"),)


@pytest.mark.parametrize("form", ["({}, {})", "({},{})", "[{}, {}]", "[{}, {})"])
def test_a_pair_in_brackets_is_one_category(form):
    sizes = [(300, 250), (250, 300), (728, 90), (90, 728)]
    assert inferred([form.format(*size) for size in sizes] * 50) == fk.Categorical("x")


@pytest.mark.parametrize("spell", [list, lambda vector: str(vector.tolist())])
@pytest.mark.parametrize("zeros", [300, 40_000])
def test_vectors_of_zeros_may_come_first(spell, zeros):
    vectors = np.random.default_rng(0).normal(size=(100, 6))
    assert inferred([spell(np.zeros(6))] * zeros + list(map(spell, vectors))) == fk.Vector("x", 6)


def test_one_files_decimal_mark_does_not_change_anothers_numbers(tmp_path):
    german, american = written(tmp_path / "a.csv", 'x,z\n"1,5",a\n'), written(tmp_path / "b.csv", "x,z\n1.250,a\n")
    assert read_as(fk.Numeric("x"), [fk.Files(german, decimal=","), american]) == [1.5, 1.25]
    with pytest.raises(fk.DataError, match=r"b.csv, line 2.*decimal="):
        read_as(fk.Numeric("x"), tmp_path)


@pytest.mark.parametrize(("other", "number"), [("2", 2), ("2.5", 2.5), ('"2,5"', 2.5), ('"2"', 2)])
def test_a_json_number_has_a_point_whatever_the_texts_have(other, number, tmp_path):
    path = written(tmp_path / "a.jsonl", f'{{"x": 1.250}}\n{{"x": {other}}}\n')
    assert read_as(fk.Numeric("x"), fk.Files(path, decimal=",")) == [1.25, number]


def test_two_unicode_forms_are_one_token_in_training_and_serving(tmp_path):
    words = ["Zürich", "한국", "Việt", "Zurich"]
    composed, decomposed = ([unicodedata.normalize(form, word) for word in words] for form in ("NFC", "NFD"))
    fields = [fk.Categorical("a"), fk.Categorical("b", hash_buckets=1000), fk.MultiValued("c")]
    encoder = fk.FieldEncoder.fit(
        fk.Schema(fields, "y"), dict.fromkeys("abc", composed + decomposed) | {"y": [0, 1] * 4}
    )
    assert set(encoder.vocabulary("a").tokens.to_pylist()) == set(composed)
    np.testing.assert_equal(*(ids_of(dict.fromkeys("abc", form), encoder) for form in (composed, decomposed)))
    model = randomized(fk.models.fm(encoder))
    (served,) = serve(job(fk.export(model, tmp_path), dict.fromkeys("abc", decomposed)))
    np.testing.assert_allclose(served, fk.predict(model, dict.fromkeys("abc", composed)), atol=1e-6)
    assert len(set(served)) == 4


def test_tensorflow_composes_as_python_does():
    letters = [
        chr(code)
        for code in (*range(0xC0, 0x250), *range(0x1E00, 0x2000), *range(0x3041, 0x3097), *range(0xAC00, 0xD7A4, 7))
    ]
    words = [unicodedata.normalize("NFC", "".join(RANDOM.choice(letters, 3))) for _ in range(3000)]
    found = unicode_forms.composed_tensor(tf.constant([unicodedata.normalize("NFD", word) for word in words]))
    assert [word.decode() for word in found.numpy()] == words
