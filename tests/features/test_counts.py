"""Count features: they help where pairs have effects of their own, leak nothing, and go everywhere."""

from collections import Counter

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fmfm_keras as fk
from fmfm_keras import defaults
from fmfm_keras.features.counts import counting
from fmfm_keras.features.counts.parts import folds_of
from fmfm_keras.training import data as training_data
from tests.support import ROOT, ids_of, job, logit, serve

OPTIONS = {"embedding_dim": 2, "epochs": 4, "verbose": False}
GROUPS = ["user", ("user", "item"), ("item", "slot")]
IDS = [fk.Categorical(name) for name in ("user", "slot", "item")]


def habits(rows, seed, users=100, items=50):
    """Each pair of a user and an item has a click rate of its own, which no small embedding can hold."""
    rates, random = np.random.default_rng(77).beta(0.4, 0.8, (200, 50)), np.random.default_rng(seed)
    user, item = random.integers(users, size=rows), random.integers(items, size=rows)
    columns = {"user": user, "slot": random.integers(30, size=rows), "item": item}
    frame = pd.DataFrame({name: [f"{name}{x}" for x in ids] for name, ids in columns.items()})
    return frame.assign(click=(random.random(rows) < rates[user, item]).astype(int))


TRAIN, VALID, TEST = habits(30_000, 1), habits(5_000, 2), habits(10_000, 3)
FEW = habits(400, 4, users=30, items=6)


@pytest.fixture(scope="module")
def model():
    return fk.train(TRAIN, "click", valid=VALID, memory=True, **OPTIONS)


def encoder_for(rows, label="click", weight=None, previous=None, **options):
    schema = fk.Schema([*IDS, fk.Counts("counts", GROUPS, **options)], label, weight)
    return fk.FieldEncoder.fit(schema, rows, previous=previous)


def features_of(rows, encoder, for_training):
    (batch,) = fk.dataset(rows, encoder, 1 << 20, labelled=for_training).as_numpy_iterator()
    (vectors,) = (values for values in (batch[0] if for_training else batch).values() if values.shape[1:] == (6,))
    return vectors


def by_a_loop(rows, counted, encoder, sees=lambda row, other: True, label="click", deviation=None):
    """`counted` has a column of weights, and `sees` says whether a row may see one of its rows."""
    vocabulary, expected = encoder.vocabulary("counts"), []
    mean = vocabulary.count_table.label_mean
    others = counted.dropna(subset=label).to_dict("records")
    for row in rows.to_dict("records"):
        for names in ([group] if isinstance(group, str) else group for group in GROUPS):
            alike = [other for other in others if all(other[name] == row[name] for name in names) and sees(row, other)]
            weight = sum(other["w"] for other in alike)
            rate = (sum(other["w"] * other[label] for other in alike) + 2 * mean) / (weight + 2)
            expected += [(rate - mean) / deviation if deviation else logit(rate) - logit(mean), np.log1p(weight)]
    return np.clip((np.reshape(expected, (-1, 6)) - vocabulary.means) * vocabulary.scales, -5, 5) / 6**0.5


def with_folds(rows, encoder):
    (batch,) = encoder.read(rows)
    return rows.assign(fold=folds_of(["user", "slot", "item"], encoder.schema.fields, batch.table))


def test_scoring_sees_all_rows_and_training_those_of_the_other_folds():
    rows = FEW.assign(w=np.random.default_rng(0).exponential(size=len(FEW)))
    encoder = encoder_for(rows, weight="w")
    assert encoder.vocabulary("counts").count_table.label_mean == pytest.approx(np.average(rows.click, weights=rows.w))
    rows = with_folds(rows, encoder).assign(w=rows.w / rows.w.mean())
    later = habits(60, 5, users=35, items=7)
    np.testing.assert_allclose(features_of(later, encoder, False), by_a_loop(later, rows, encoder), atol=1e-4)
    expected = by_a_loop(rows[:80], rows, encoder, lambda row, other: row["fold"] != other["fold"])
    np.testing.assert_allclose(features_of(rows[:80], encoder, True), expected, atol=1e-4)


def test_a_number_with_gaps_is_counted_by_its_mean():
    random = np.random.default_rng(0)
    rows = FEW.assign(spend=np.where(random.random(len(FEW)) < 0.2, np.nan, random.gamma(2, 50, len(FEW))), w=1.0)
    schema = fk.Schema([*IDS, fk.Counts("counts", GROUPS, label="spend")], ["click", fk.Label("spend", kind="number")])
    encoder = fk.FieldEncoder.fit(schema, rows)
    expected = by_a_loop(rows[:40], rows, encoder, label="spend", deviation=rows.spend.std(ddof=0))
    np.testing.assert_allclose(features_of(rows[:40], encoder, False), expected, atol=1e-4)


def test_with_time_a_row_sees_only_earlier_rows_also_in_a_window_that_moves_on():
    rows = FEW.assign(day=np.random.default_rng(0).integers(8, size=len(FEW)), w=1.0)
    first, second = rows[rows.day < 6], rows[rows.day >= 2]

    def is_earlier(row, other):
        return other["day"] < row["day"]

    encoder = encoder_for(first, time="day")
    np.testing.assert_allclose(
        features_of(first, encoder, True), by_a_loop(first, first, encoder, is_earlier), atol=1e-4
    )
    encoder, counted = encoder_for(second, previous=encoder, time="day"), pd.concat([first.assign(w=0.7), second])
    expected = by_a_loop(second, counted, encoder, is_earlier)
    np.testing.assert_allclose(features_of(second, encoder, True), expected, atol=1e-4)
    np.testing.assert_allclose(features_of(second, encoder, False), by_a_loop(second, counted, encoder), atol=1e-4)
    with pytest.raises(fk.DataError, match='needs the column "day"'):
        features_of(second.drop(columns="day"), encoder, True)


@pytest.mark.parametrize("seed", range(3))
def test_neither_a_rows_own_label_nor_that_of_a_copy_reaches_it(seed):
    """Flipping them leaves its features as they are, in the run that counts it and in a later one."""
    rows = pd.concat([FEW, FEW.sample(frac=0.3, random_state=seed)], ignore_index=True)
    row = rows.iloc[[-1]]
    is_copy = (rows[["user", "slot", "item"]] == row[["user", "slot", "item"]].to_numpy()).all(axis=1)
    sums = []
    for labels in (rows.click, rows.click ^ is_copy):
        data = rows.assign(click=labels.astype(int))
        table = encoder_for(data[100:], previous=encoder_for(data)).vocabulary("counts").count_table
        (fold,) = with_folds(row, encoder_for(data)).fold
        sums.append(table.visible(np.arange(len(table.keys) + 1), np.array(fold), np.array(62)))
    assert sums[0][:, 1].sum() > 100
    np.testing.assert_allclose(*sums, atol=1e-4)


def test_they_come_near_the_smoothed_rates_and_are_calibrated(model):
    (field,) = (field for field in fk.encoder_of(model).schema.fields if isinstance(field, fk.Counts))
    assert field.of[0] == ("user", "item")
    counted = TRAIN.groupby(["user", "item"])["click"].agg(["sum", "size"])
    rates = ((counted["sum"] + 0.4) / (counted["size"] + 1.2)).rename("rate")
    best = roc_auc_score(TEST["click"], TEST.join(rates, on=["user", "item"])["rate"].fillna(1 / 3))
    measures, plain = fk.evaluate(model, TEST), fk.train(TRAIN, "click", valid=VALID, **OPTIONS)
    assert measures["auc"] > best - 0.005 > fk.evaluate(plain, TEST)["auc"] + 0.1
    assert measures["calibration"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("way", ["held out", "retried", "valid overlaps", "warm on the same rows", "by time"])
def test_noise_validates_at_chance_and_predicts_a_constant(way):
    random = np.random.default_rng(5)
    noise, fresh = (rows.assign(click=random.random(len(rows)) < 0.3) for rows in (TRAIN[:12_000], TEST))
    noise, fresh = (rows.assign(latency=random.random(len(rows))) for rows in (noise, fresh))
    options = {"overrides": [fk.Counts("counts", GROUPS)], "epochs": 3, "verbose": False}
    if way == "retried":
        noise = pd.concat([noise, noise.assign(latency=noise.latency + 0.01)])
        options |= {"model": "lr"}  # embeddings would learn rows that come twice by heart, with or without counts
    elif way == "valid overlaps":
        options |= {"valid": pd.concat([noise[:2000], fresh[:2000]]), "model": "lr"}
    elif way == "warm on the same rows":
        options |= {"warm_start": fk.train(noise, "click", **options), "valid": fresh[:3000]}
    elif way == "by time":
        noise, options = noise.assign(day=np.arange(len(noise))), options | {"time": "day", "ignore": ["day"]}
    trained = fk.train(noise, "click", **options)
    assert max(trained.history.history["val_auc"]) < 0.56
    assert fk.evaluate(trained, fresh)["normalized_entropy"] < 1.01


def test_a_warm_start_keeps_the_labels_that_validate_out_of_all_features_until_the_next_run(monkeypatch):
    """Were they in the totals of their ids, a model could learn to read them, and validate well on noise."""
    stores, row_store = [], training_data.RowStore

    def noting(encoder, batches, seed, workers):
        stores.append(batches := list(batches))
        return row_store(encoder, batches, seed, workers=workers)

    options = {"overrides": [fk.Counts("counts", GROUPS)], "model": "lr", "epochs": 1, "verbose": False}
    first, today = fk.train(FEW, "click", valid=FEW, **options), TRAIN[:2000]
    monkeypatch.setattr(training_data, "RowStore", noting)
    encoder = fk.encoder_of(fk.train(today, warm_start=first, **options))
    training, held_out = (pd.concat(batch.table.to_pandas() for batch in store) for store in stores[:2])
    assert len(held_out) > 100

    def in_other_folds(row, other):
        return row["fold"] != other["fold"]

    counted = pd.concat([with_folds(FEW, encoder).assign(w=0.7), with_folds(training, encoder).assign(w=1.0)])
    held_out = with_folds(held_out, encoder)
    rows, everything = pd.concat([counted[-10:], held_out[:10]]), pd.concat([counted, held_out.assign(w=1.0)])
    expected = by_a_loop(rows, counted, encoder, in_other_folds)
    np.testing.assert_allclose(features_of(rows, encoder, True), expected, atol=1e-4)
    np.testing.assert_allclose(features_of(rows, encoder, False), by_a_loop(rows, everything, encoder), atol=1e-4)

    encoder = fk.FieldEncoder.fit(encoder.schema, FEW, previous=encoder)
    counted = pd.concat([everything.assign(w=0.7 * everything.w), with_folds(FEW, encoder).assign(w=1.0)])
    expected = by_a_loop(rows, counted, encoder, in_other_folds)
    np.testing.assert_allclose(features_of(rows, encoder, True), expected, atol=1e-4)


def test_counts_by_one_column_of_time_refuse_another():
    rows, counts = FEW.assign(day=np.arange(400), second=np.arange(400)), fk.Counts("counts", GROUPS, time="day")
    with pytest.raises(ValueError, match='orders its counts by "day", so time= cannot name "second"'):
        fk.train(rows, "click", overrides=[counts], time="second", verbose=False)


def test_memory_counts_nothing_for_noise_with_very_unequal_weights():
    random = np.random.default_rng(0)
    rows = TRAIN[:5000].assign(click=random.random(5000) < 0.3, w=random.lognormal(0, 2, 5000))
    trained = fk.train(rows, "click", weight="w", memory=True, model="lr", epochs=0, verbose=False)
    assert not any(isinstance(field, fk.Counts) for field in fk.encoder_of(trained).schema.fields)


def test_they_are_saved_explained_served_and_ranked_with(model, tmp_path):
    rows = habits(300, 4, users=120).assign(slot=lambda rows: " " + rows.slot)
    expected = fk.predict(model, rows)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(fk.predict(keras.saving.load_model(tmp_path / "model.keras"), rows), expected)
    explanation = fk.explain(model, rows)
    shares = explanation.fields.to_pandas().sum(axis=1) + explanation.pairs.to_pandas().sum(axis=1)
    np.testing.assert_allclose(explanation.bias + shares, logit(expected), atol=1e-4)
    of_one_user = fk.predict(model, rows.assign(user="user3"))
    ranking = {name: [rows[name].tolist()] for name in ("slot", "item")} | {"user": ["user3"]}
    folders = [fk.export(model, tmp_path / "served", context=["user"], cache=cache) for cache in (False, True)]
    served = serve(*(each for folder in folders for each in (job(folder, rows), job(folder, ranking, "rank"))))
    for found, wanted in zip(served, [expected, [of_one_user]] * 2, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    users, items = rows[["user"]].drop_duplicates()[:4], rows[["slot", "item"]].drop_duplicates("item")
    all_pairs = fk.predict(model, users.merge(items, how="cross")).reshape(4, -1)
    top = fk.recommend(model, users, items, k=3)["probability"].to_numpy()
    np.testing.assert_allclose(top, -np.sort(-all_pairs)[:, :3].ravel(), atol=1e-5)


def test_a_server_reads_a_token_that_was_seen_once_in_any_spelling():
    encoder = encoder_for(FEW.assign(user=["7", "true", "Z\u00fcrich", *FEW.user[3:]]))
    rows = FEW[:3].assign(user=["7.0", "True", "Zu\u0308rich"])
    served = encoder({name: rows[name].to_numpy(str) for name in ("user", "slot", "item")})
    (vectors,) = (values for values in served.values() if values.shape[1:] == (6,))
    np.testing.assert_allclose(vectors, features_of(rows, encoder, False))
    assert np.all(np.asarray(vectors)[:, 3] > features_of(rows.assign(user="new"), encoder, False)[:, 3])


def test_a_warm_start_fades_them_and_counts_on(model):
    today, later = habits(10_000, 6, users=130), habits(10_000, 7, users=130)
    unmoved = fk.train(today, warm_start=model, epochs=0, verbose=False)
    np.testing.assert_allclose(fk.predict(unmoved, today), fk.predict(model, today), atol=1e-6)
    warm = fk.train(today, warm_start=model, epochs=2, verbose=False)
    vocabulary = fk.encoder_of(warm).vocabulary("counts")
    assert vocabulary.count_table.sums[:, 0].sum() == pytest.approx(len(vocabulary.means) / 2 * (0.7 * 30_000 + 10_000))
    assert fk.evaluate(warm, later)["auc"] > fk.evaluate(model, later)["auc"] + 0.01


def test_a_warm_start_can_drop_them_or_a_counted_field_and_add_them(model):
    without_item = fk.train(VALID, warm_start=model, ignore=["item"], epochs=0, verbose=False)
    with pytest.warns(fk.UnknownValuesWarning):
        expected = fk.predict(model, VALID.assign(item="new"))
    np.testing.assert_allclose(fk.predict(without_item, VALID.drop(columns="item")), expected, atol=1e-6)
    without = fk.train(VALID, warm_start=model, memory=False, epochs=1, verbose=False)
    assert fk.evaluate(without, TEST)["auc"] < 0.65
    again = fk.train(TRAIN, valid=VALID, warm_start=without, memory=True, epochs=3, verbose=False)
    assert fk.evaluate(again, TEST)["auc"] > fk.evaluate(model, TEST)["auc"] - 0.01


def test_a_shrunk_model_keeps_them(model):
    small = fk.shrink(model, TRAIN, valid=VALID, epochs=1, verbose=False)
    assert fk.evaluate(small, TEST)["auc"] == pytest.approx(fk.evaluate(model, TEST)["auc"], abs=0.005)


def test_memory_counts_for_each_label_and_for_a_rate():
    rows = TRAIN[:15_000].assign(rate=lambda rows: 0.1 + 0.8 * rows.click, noise=np.arange(15_000) % 2)
    labels = ["click", fk.Label("rate", kind="rate"), "noise"]
    trained = fk.train(rows, labels, model="lr", memory=True, epochs=3, verbose=False)
    counts = [field.label for field in fk.encoder_of(trained).schema.fields if isinstance(field, fk.Counts)]
    assert counts == ["click", "rate"]
    assert min(roc_auc_score(TEST.click, fk.predict(trained, TEST)[name]) for name in counts) > 0.75


def test_counting_is_bounded_and_keeps_the_frequent():
    random = np.random.default_rng(0)
    keys = np.where(random.random(40_000) < 0.3, random.integers(25, size=40_000), random.integers(10**9, size=40_000))
    chunks = [(64 * part, np.ones((2_000, 3))) for part in np.split(keys, 20)]
    entries, sums = counting.counted(counting.NO_ENTRIES, chunks, most_entries=30)
    assert dict(zip((entries // 64).tolist(), sums[:, 0])) == dict(Counter(keys.tolist()).most_common(25))


def test_the_table_keeps_to_its_limits(monkeypatch):
    monkeypatch.setattr(defaults, "MOST_COUNT_ENTRIES", 300)
    monkeypatch.setattr(defaults, "MOST_COUNTED_TOKENS", 40)
    table = encoder_for(TRAIN[:3000]).vocabulary("counts").count_table
    assert 0 < len(table.entries) <= 300
    assert 0 < len(table.tokens) <= 40
    assert ids_of(VALID, encoder_for(TRAIN[:3000]))["ids"].shape == (len(VALID), 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": [("user", "item", "slot")]}, "names or pairs of names"),
        ({"of": []}, "names or pairs of names"),
        ({"of": 5}, "names or pairs of names"),
        ({"of": [1]}, "names or pairs of names"),
        ({"of": ["user"], "time": True}, "time takes the name of a column"),
        ({"of": ["user"], "dropped": ["user"]}, "must name Categorical fields"),
        ({"of": ["price"]}, "must name Categorical fields"),
        ({"of": ["user"], "label": "bought"}, "label must be one of"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fk.Schema([*IDS, fk.Numeric("price"), fk.Counts("counts", **options)], "click")


def test_a_stored_memory_of_pairs_goes_through_a_warm_start_or_is_left_behind():
    stored, rows = ROOT / "tests/stored/0.3.0/memory.keras", ROOT / "tests/stored/0.3.0/habits.csv"
    unmoved = fk.train(rows, warm_start=stored, epochs=0, verbose=False)
    np.testing.assert_allclose(fk.predict(unmoved, rows), fk.predict(stored, rows), atol=1e-6)
    later, before = rows.with_name("more_habits.csv"), fk.evaluate(stored, rows.with_name("more_habits.csv"))["auc"]
    assert fk.evaluate(fk.train(rows, warm_start=stored, verbose=False), later)["auc"] > before - 0.005
    plain = fk.train(rows, warm_start=stored, memory=False, verbose=False)
    assert fk.explain(plain, later).pairs.num_rows == 1500
    assert fk.evaluate(plain, later)["auc"] < before - 0.05
