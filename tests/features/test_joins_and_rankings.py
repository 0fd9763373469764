import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from fmfm_keras.serving import ranker
from tests import shop
from tests.support import randomized, read_as, written


def test_a_join_of_files_gives_what_pandas_gives(tmp_path):
    tables = fk.synthetic_shop(4000)
    tables.log.drop(["when"]).to_pandas().to_csv(tmp_path / "log.csv", index=False)
    tables.users.to_pandas().to_json(tmp_path / "users.jsonl", orient="records", lines=True)
    tables.items.to_pandas().to_parquet(tmp_path / "items.parquet")
    rows = fk.join(
        fk.join(tmp_path / "log.csv", tmp_path / "users.jsonl", on="user"), tmp_path / "items.parquet", "item"
    )
    assert fk.Schema.infer(rows, shop.LABELS) == fk.Schema.infer(shop.joined(4000), shop.LABELS)
    model = randomized(fk.models.fmfm(shop.encoder_for("click")))
    np.testing.assert_array_equal(fk.predict(model, rows), fk.predict(model, shop.joined(4000)))


def test_keys_match_as_tokens_and_the_unmatched_share_is_shown():
    log = {"item": ["7", "7.0", "007", " e\u0301", ""]}
    table = {"id": ["7", "\u00e9", "", ""], "brand": ["a", "b", "c", "d"]}
    with pytest.warns(fk.UnmatchedKeysWarning, match=r"40% of the rows .*\(2 of 5\).*item='007'"):
        assert read_as(fk.Categorical("brand"), fk.join(log, table, on={"item": "id"})) == ["a", "a", "", "b", ""]


DAYS = pd.date_range("2024-03-01", periods=3, unit="us")
SPELLINGS_OF_DAYS = [
    DAYS,
    DAYS.as_unit("ns"),
    DAYS.date,
    DAYS.strftime("%Y-%m-%d").tolist(),
    DAYS.strftime("%Y-%m-%dT%H:%M").tolist(),
    DAYS.tz_localize("UTC"),
    DAYS.tz_localize("Europe/Berlin"),
]


def weather_of(in_log, in_table):
    table = pd.DataFrame({"day": in_table, "weather": list("abc")})
    return read_as(fk.Categorical("weather"), fk.join(pd.DataFrame({"at": in_log[::-1]}), table, {"at": "day"}))


def test_a_day_matches_in_any_type():
    for in_log in SPELLINGS_OF_DAYS:
        for in_table in SPELLINGS_OF_DAYS:
            assert weather_of(in_log, in_table) == list("cba")


def test_a_moment_matches_in_any_zone_and_no_other_moment():
    hours = pd.date_range("2024-03-01 22:00", periods=3, freq="h", tz="UTC")
    spellings = [hours, hours.tz_convert("Europe/Berlin"), hours.strftime("%Y-%m-%d %H:%M:%S UTC").tolist()]
    for in_log in spellings:
        for in_table in spellings:
            assert weather_of(in_log, in_table) == list("cba")
    with pytest.warns(fk.UnmatchedKeysWarning):
        assert weather_of(DAYS + pd.Timedelta("1ms"), DAYS) == [""] * 3


def test_a_key_is_an_id_unless_it_is_a_time():
    log = {"size": np.arange(200) % 20, "day": 20240301 + np.arange(200) % 3, "y": np.arange(200) % 2}
    sizes, days = {"size": range(20), "shape": ["a"] * 20}, {"day": [20240301, 20240302, 20240303], "sky": list("abc")}
    assert fk.Schema.infer(log, "y").fields[0] == fk.Numeric("size", encoding="levels")
    fields = fk.Schema.infer(fk.join(fk.join(log, sizes, "size"), days, "day"), "y").fields
    assert fields[:2] == (fk.Categorical("size"), fk.Timestamp("day", format="%Y%m%d"))


@pytest.mark.parametrize("declares", [False, True])
def test_train_refuses_a_table_that_matches_few_keys(declares, tmp_path):
    table = written(tmp_path / "items.csv", "item,brand\n" + "".join(f"{n:03},b{n % 3}\n" for n in range(105)))
    rows = fk.join({"item": np.arange(420) % 105, "y": np.arange(420) % 2}, table, "item")
    schema = fk.Schema([fk.Categorical("item"), fk.Categorical("brand")], "y")
    with pytest.raises(fk.DataError, match=r"95.2% of the rows.*items.csv lacks.*item='0'.*has item='000'"):
        fk.train(rows, **({"schema": schema} if declares else {"label": "y"}), verbose=False)
    with pytest.warns(fk.UnmatchedKeysWarning, match="95.2% of the rows"):
        fk.FieldEncoder.fit(schema, rows)


def test_rows_that_have_no_key_do_not_count_against_a_table():
    rows = fk.join({"user": ["a"] + [""] * 19, "y": [0, 1] * 10}, {"user": ["a"], "age": [30]}, "user")
    with pytest.warns(fk.UnmatchedKeysWarning):
        (batch,) = fk.Schema([fk.Numeric("age")], "y").read(rows, requires_matches=True)
    assert batch.table["age"][0].as_py() == 30


def test_a_key_of_two_columns_and_a_prefix():
    log = {"a": [1, 2], "b": [2, 1], "price": [0, 0]}
    table = {"a": [2, 1, 1], "b": [1, 2, 1], "price": [5, 6, 7]}
    assert read_as(fk.Numeric("list_price"), fk.join(log, table, ["a", "b"], prefix="list_")) == [6, 5]
    with pytest.raises(fk.DataError, match=r'have a column "price".*prefix='):
        read_as(fk.Numeric("price"), fk.join(log, table, ["a", "b"]))


def test_faults_in_a_table_name_it(tmp_path):
    log = {"item": ["a", "b"]}
    twice = written(tmp_path / "twice.csv", "item,price\na,1\nb,2\na,1\n")
    with pytest.raises(fk.DataError, match=r"line 4: the key item='a' is there already \(.*line 2\)"):
        read_as(fk.Numeric("price"), fk.join(log, twice, "item"))
    with pytest.raises(fk.DataError, match=r'row 2, column "price" \(joined from .*bad.csv\): "x"'):
        read_as(fk.Numeric("price"), fk.join(log, written(tmp_path / "bad.csv", "item,price\na,1\nb,x\n"), "item"))


def test_each_side_keeps_its_own_decimal_mark(tmp_path):
    log = written(tmp_path / "log.csv", "item,paid\na,1.5\n")
    rows = fk.join(log, fk.Files(written(tmp_path / "items.csv", "item;price\na;1.234\n"), decimal=","), "item")
    assert (read_as(fk.Numeric("paid"), rows), read_as(fk.Numeric("price"), rows)) == ([1.5], [1234])


@pytest.fixture(scope="module")
def catalogue():
    rows = shop.joined(4000)
    return rows[shop.CONTEXT].drop_duplicates("user", keep="last")[:25], fk.synthetic_shop(10).items.to_pandas()[:70]


@pytest.mark.parametrize(("name", "rank_by"), [("fmfm", "click_and_bought"), ("mmoe", "seconds"), ("fm", None)])
def test_the_top_k_is_that_of_all_pairs_scored_one_by_one(name, rank_by, catalogue, monkeypatch):
    monkeypatch.setattr(ranker, "_MOST_CANDIDATES", 32)
    monkeypatch.setattr(ranker, "_BLOCK_NUMBERS", 30_000)
    users, items = catalogue
    plain = fk.Schema([field for field in shop.FIELDS if not field.attended_by], "click")
    encoder = shop.encoder_for(*shop.LABELS) if rank_by else fk.FieldEncoder.fit(plain, shop.joined(4000))
    model, column = randomized(fk.models.BUILDERS[name](encoder), 0.1), rank_by or "probability"
    pairs = users.merge(items, how="cross")
    pairs[column] = fk.predict(model, pairs, keep=[])[column].to_numpy()
    is_seen = (np.random.default_rng(0).random(len(pairs)) < 0.3) | (pairs.index < 68)  # the first user has two left
    found = fk.recommend(model, users, items, 5, exclude=pairs[is_seen][["item", "user"]], rank_by=rank_by).to_pandas()
    expected = pd.concat(own.nlargest(5, column) for _, own in pairs[~is_seen].groupby("user", sort=False))
    assert found[["user", "item", "shelf"]].values.tolist() == expected[["user", "item", "shelf"]].values.tolist()
    np.testing.assert_allclose(found[column], expected[column], rtol=1e-5)
    assert found["rank"].tolist() == (expected.groupby("user").cumcount() + 1).tolist()


def test_what_recommend_cannot_tell_is_refused(catalogue):
    (users, items), model = catalogue, fk.models.fm(shop.encoder_for("click"))
    with pytest.raises(fk.DataError, match='"country" is in neither'):
        fk.recommend(model, users.drop(columns="country"), items)
    with pytest.raises(fk.DataError, match='"price" is in both'):
        fk.recommend(model, users.assign(price=1), items)
    with pytest.raises(fk.DataError, match="exclude_on="):
        fk.recommend(model, users, items, exclude=shop.joined(4000))
    with pytest.warns(fk.UnmatchedKeysWarning, match="nothing was excluded"):
        fk.recommend(model, users, items, exclude={"user": ["U1"], "item": ["i1"]})


def test_contexts_may_lie_in_files_that_differ(catalogue, tmp_path):
    (users, items), model = catalogue, randomized(fk.models.fm(shop.encoder_for("click")))
    users[:5].assign(note=1).to_json(tmp_path / "1.jsonl", orient="records", lines=True)
    users[5:].assign(note="x").drop(columns="country").to_json(tmp_path / "2.jsonl", orient="records", lines=True)
    found = fk.recommend(model, tmp_path, items, 1)
    assert found["note"].to_pylist() == ["1"] * 5 + ["x"] * 20
    assert found["item"] == fk.recommend(model, [users[:5], users[5:].assign(country="")], items, 1)["item"]
