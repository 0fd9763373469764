"""`Events`, against loops over small random logs with many ties."""

import collections
import itertools
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fmfm_keras as fk
from fmfm_keras.events import log as event_log
from fmfm_keras.events import rows as event_rows
from fmfm_keras.sources import spool

COLUMNS = {"user": "user", "item": "item", "time": "when"}


def random_log(seed):
    random = np.random.default_rng(seed)
    count = random.integers(30, 400)
    when = random.integers(random.integers(5, 60), size=count)
    items = random.integers(2 + when * random.integers(1, 3))  # later moments have more items
    users = random.integers(random.integers(2, 12), size=count)
    return pd.DataFrame({"user": users, "item": items, "when": when, "liked": random.integers(2, size=count)})


def as_rows(source):
    return source.to_arrow().to_pandas().astype({"user": int, "when": int})


def history_by_loops(log, user, when, length):
    earlier = log[(log["user"] == user) & (log["when"] < when)].sort_values("when", kind="stable")
    return "|".join(map(str, earlier["item"][-length:]))


@pytest.fixture
def in_small_parts(monkeypatch):
    monkeypatch.setattr(event_log, "PART_EVENTS", 50)
    monkeypatch.setattr(event_rows, "_BATCH_ITEMS", 60)
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 1000)


def events_of(log):
    """From several sources, so that a user's events lie in several batches."""
    return fk.Events([log[:20].astype({"item": str}), log[20:]], **COLUMNS)


@pytest.mark.parametrize("seed", range(6))
def test_property_a_history_holds_the_latest_strictly_earlier_events(seed, in_small_parts):
    log, where = random_log(seed), {"liked": 1} if seed % 2 else None
    counted = log[log["liked"] == 1] if where else log
    past, future = events_of(log).split(share=0.6)
    earlier, later = (as_rows(side.examples(history=4, history_where=where)) for side in (past, future))
    assert earlier["when"].max() < later["when"].min()
    rows = pd.concat([earlier, later]).astype({"item": int})
    assert sorted(rows[log.columns].to_numpy().tolist()) == sorted(log.to_numpy().tolist())
    assert list(rows["history"]) == [history_by_loops(counted, *own, 4) for own in zip(rows["user"], rows["when"])]

    contexts = as_rows(past.contexts(history=4, history_where=where))
    assert sorted(contexts["user"]) == sorted(set(earlier["user"]))
    assert set(contexts["when"]) == {earlier["when"].max()}
    split = later["when"].min()
    assert list(contexts["history"]) == [history_by_loops(counted, user, split, 4) for user in contexts["user"]]


@pytest.mark.parametrize("seed", range(6))
def test_property_a_negative_existed_and_had_not_been_taken(seed, in_small_parts):
    log, sampling = random_log(seed), ["uniform", "popularity"][seed % 2]
    examples = events_of(log).examples(history=3, negatives=5, sampling=sampling)
    rows = as_rows(examples).astype({"item": int})
    assert list(rows.columns) == ["user", "item", "when", "history", "label"]
    assert rows.equals(as_rows(examples).astype({"item": int}))
    for (user, when), group in rows.groupby(["user", "when"]):
        so_far = log[log["when"] <= when]
        own = so_far[so_far["user"] == user]
        allowed, positives = set(so_far["item"]) - set(own["item"]), own[own["when"] == when]["item"]
        assert sorted(group.query("label == 1")["item"]) == sorted(positives)
        assert set(group.query("label == 0")["item"]) <= allowed
        assert len(group) == len(positives) * (6 if allowed else 1)
        assert set(group["history"]) == {history_by_loops(log, user, when, 3)}


@pytest.mark.parametrize(("sampling", "shares"), [("uniform", [1 / 3] * 3), ("popularity", [0.7, 0.2, 0.1])])
def test_negatives_follow_the_past_and_not_what_comes_later(sampling, shares):
    before = [(user, item, 0) for user, item in enumerate("aaaaaaabbc")]
    after = [(99, "a", 2)] + [(user, item, 2) for user in range(50) for item in "cd"]
    log = pd.DataFrame([*before, (99, "z", 1), *after], columns=["user", "item", "when"])
    rows = as_rows(fk.Events(log, **COLUMNS).examples(negatives=3000, sampling=sampling)).query(
        "when == 1 and label == 0"
    )
    found = rows["item"].value_counts(normalize=True).sort_index()
    assert list(found.index) == ["a", "b", "c"]
    np.testing.assert_allclose(found, shares, atol=0.03)


def measures_by_loops(lists, wanted, items, k):
    recalls, gains = [], []
    for user, own in wanted.items():
        hits = [rank for rank, item in enumerate(lists[user][:k]) if item in own]
        recalls.append(len(hits) / len(own))
        best = sum(1 / math.log2(rank + 2) for rank in range(min(k, len(own))))
        gains.append(sum(1 / math.log2(rank + 2) for rank in hits) / best)
    shown = {item for user in wanted for item in lists[user][:k]} & items
    return {f"recall@{k}": np.mean(recalls), f"ndcg@{k}": np.mean(gains), "coverage": len(shown) / len(items)}


@pytest.mark.parametrize("seed", range(6))
def test_property_the_measures_match_loops(seed, in_small_parts):
    log, random, repeats, k = random_log(seed), np.random.default_rng(seed), bool(seed % 2), 3 + seed
    at = int(log["when"].median()) + 1
    past, later = log[log["when"] < at], log[log["when"] >= at]
    lists = {user: random.permutation(log["item"].max() + 9)[:9].tolist() for user in [*set(log["user"]), 77][1:]}
    top = [(user, item, rank + 1) for user, own in lists.items() for rank, item in enumerate(own)]
    taken = {user: set() if repeats else set(past[past["user"] == user]["item"]) for user in lists}
    wanted = {user: own for user in lists if (own := set(later[later["user"] == user]["item"]) - taken[user])}
    counts, firsts = collections.Counter(past["item"]), log.groupby("item")["when"].min()
    in_order = sorted(counts, key=lambda item: (-counts[item], firsts[item], str(item)))
    popular = {user: [item for item in in_order if item not in taken[user]] for user in lists}

    _, future = events_of(log).split(at=at)
    found = future.evaluate(pd.DataFrame(top, columns=["user", "item", "rank"]), k, repeats=repeats)
    assert found.pop("popularity") == pytest.approx(measures_by_loops(popular, wanted, set(log["item"]), k))
    assert found == pytest.approx({"users": len(wanted), **measures_by_loops(lists, wanted, set(log["item"]), k)})


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["2026-02-28T23:30:00Z", "2026-03-01T00:30:00+02:00", "2026-03-01T00:00:00Z"], {}),
        (pd.to_datetime(["2026-02-01", "2026-02-02", "2026-03-05"]), {}),
        (["01/02/2026", "28/02/2026", "01/03/2026"], {"time_format": "%d/%m/%Y"}),
        (["31012026", "28022026", "01032026"], {"time_format": "%d%m%Y"}),
        ([20260131, 20260228, 20260301], {"time_format": "%Y%m%d"}),
        ([1_772_323_198, 1_772_323_199, 1_772_323_200], {}),
    ],
)
def test_a_split_at_a_date_takes_any_kind_of_time(times, options):
    events = fk.Events({"user": [1, 1, 1], "item": ["a", "b", "c"], "when": times}, **COLUMNS, **options)
    past, future = events.split(at="2026-03-01")
    assert sorted(past.items()["item"].to_pylist()) == ["a", "b"]
    assert future.to_arrow()["item"].to_pylist() == ["c"]


def test_where_and_keep_choose_rows_and_columns_and_an_item_may_hold_the_separator():
    log = {"user": [1] * 4, "item": ["a|b", "c", "d", "e"], "when": [1, 2, 3, 4], "stars": ["5.0", "4", "1", "5"]}
    log = pd.DataFrame(log | {"device": list("wxyz")})
    events = fk.Events([log, log[:1].assign(user=2, item="f")], **COLUMNS, where={"stars": [4, 5]}, separator=";")
    examples = events.examples(history=9, negatives=1, keep=["device"])
    assert examples.to_arrow().to_pandas().query("when == 4").to_numpy().tolist() == [
        ["1", "e", 4, "z", "a|b;c", 1],
        ["1", "f", 4, "z", "a|b;c", 0],
    ]
    assert fk.History("history", of="item", max_length=9, separator=";") in examples.fields


LOG = {"user": [1, 1, 2], "item": ["a", "b", "a"], "when": [1, 2, 3]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fk.Events(LOG, user="user", item="item", time=None), "add a column of its rows' numbers"),
        (lambda: fk.Events(LOG, user="user", item="item", time="wen"), 'no column "wen". Did you mean "when"'),
        (lambda: fk.Events(LOG | {"when": [1, None, 3]}, **COLUMNS), 'row 2, column "when": an event needs a time'),
        (lambda: fk.Events(LOG | {"item": ["a", "b", ""]}, **COLUMNS), 'row 3, column "item".* is no id'),
        (lambda: fk.Events(LOG, **COLUMNS, where={"user": 5}), "No event .* meets where"),
        (lambda: fk.Events(LOG, **COLUMNS).split(at=9), "no event on one side.* from 1 to 3"),
        (lambda: fk.Events(LOG, **COLUMNS).split(), "Pass either"),
        (lambda: fk.Events(LOG, **COLUMNS).examples(keep=["stars"]), 'no column "stars"'),
        (lambda: fk.Events(LOG, **COLUMNS).examples(2, history_where={"stars": 1}), 'no column "stars"'),
        (lambda: fk.Events(LOG, **COLUMNS).examples(2, history_where={"user": 9}).to_arrow(), "meets history_where"),
        (lambda: fk.Events(LOG | {"item": ["a", "b|c", "d"]}, **COLUMNS).examples(2), "separator="),
        (lambda: fk.Events([LOG, LOG | {"when": ["2026-01-01"] * 3}], **COLUMNS), "some times are numbers"),
        (lambda: fk.Events(LOG | {"history": [1, 2, 3]}, **COLUMNS).examples(2), 'a column "history" of its own'),
        (lambda: fk.Events(LOG | {"user": [1] * 3}, **COLUMNS).examples(0, 2).to_arrow(), "had taken every item"),
        (lambda: fk.Events(LOG, **COLUMNS).evaluate(LOG), "no past"),
        (lambda: evaluated({"user": [7], "item": ["a"], "rank": [1]}), "No user of"),
        (lambda: evaluated({"user": [2, 2], "item": ["a", "a"], "rank": [1, 2]}), "the same item twice"),
        (lambda: evaluated({"user": [2], "item": ["a"], "rank": [0]}), "from 1 on"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def evaluated(top):
    return fk.Events(LOG, **COLUMNS).split(at=3)[1].evaluate(top)


def test_train_knows_the_ids_and_the_history_also_through_a_join_and_recommend_excludes_the_past():
    log = random_log(3).drop_duplicates(["user", "item"])
    items = pa.table({"item": range(200), "shelf": list(itertools.islice(itertools.cycle("abc"), 200))})
    past, _ = fk.Events(log, **COLUMNS).split(share=0.8)
    rows = fk.join(past.examples(history=5, negatives=2), items, on="item")
    model = fk.train(rows, "label", ignore=["when"], epochs=1, verbose=False)
    expected = [fk.Categorical("user"), fk.Categorical("item"), fk.History("history", of="item", max_length=5)]
    assert list(fk.encoder_of(model).schema.fields) == [*expected, fk.Categorical("shelf")]
    assert fk.Numeric("when") in fk.Schema.infer(rows, "label").fields
    assert fk.Schema.infer(rows, "label", ignore=["when", "history"]).field_names == ("user", "item", "shelf")
    candidates = fk.join(past.items(), items, on="item")
    top = fk.recommend(model, past.contexts(history=5), candidates, k=200, exclude=past).to_pandas()
    taken = past.to_arrow().to_pandas()
    everything = set(itertools.product(taken["user"], taken["item"]))
    assert set(zip(top["user"], top["item"])) == everything - set(zip(taken["user"], taken["item"]))


def test_files_of_other_formats_and_spellings_are_one_log(tmp_path):
    log = random_log(1)
    log[:20].to_csv(tmp_path / "a.csv", index=False)
    log[20:30].rename(columns=str.title).to_parquet(tmp_path / "b.parquet")
    log[30:].to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    sources = (sorted(tmp_path.iterdir()), log)
    rows = [fk.Events(own, **COLUMNS).examples(3, history_where={"Liked": 1}).to_arrow() for own in sources]
    pd.testing.assert_frame_equal(*(own.to_pandas().astype(str) for own in rows))


def test_a_share_within_the_first_moment_splits_after_it():
    _, future = fk.Events({"user": range(10), "item": range(10), "when": [1] * 9 + [2]}, **COLUMNS).split(share=0.5)
    assert future.to_arrow()["user"].to_pylist() == ["9"]
