"""Segments, rankings, importances, `compare`, and scoring with an export."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import fmfm_keras as fk
from fmfm_keras.features import drift
from fmfm_keras.scoring import intervals, ranking
from tests.planted import sigmoid
from tests.support import randomized, user_item_log


@pytest.fixture(scope="module")
def weak(log):
    return fk.train(log.table[:20_000], "click", model="lr", ignore=["site"], epochs=3, verbose=False)


@pytest.fixture(scope="module")
def stored(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    trained.save(folder / "model.keras")
    fk.export(trained, folder / "served")
    return folder


def test_ranking_measures_by_hand():
    labels, scores = np.array([0, 1, 1, 0, 1, 0, 0]), np.array([0.9, 0.8, 0.1, 0.3, 0.7, 0.5, 0.4])
    found = ranking.at_k(labels, scores, np.array([1, 1, 1, 2, 2, 3, 3]), 2, has_hits=True)
    second = 1 / np.log2(3)
    assert found == pytest.approx({"ndcg@2": (second / (1 + second) + 1) / 2, "mrr@2": 0.75, "recall@2": 0.75})


@pytest.mark.parametrize("seed", range(5))
def test_ties_count_as_the_mean_over_every_order(seed):
    random = np.random.default_rng(seed)
    gains, scores = random.integers(3, size=(30, 5)), random.integers(3, size=(30, 5))
    gains[:, 0] += ~gains.any(axis=1)
    shuffled = random.permutation(150)
    found = ranking.at_k(gains.ravel()[shuffled], scores.ravel()[shuffled], shuffled // 5, 3, has_hits=True)
    reciprocals, recalls = [], []
    for hits, own in zip(gains > 0, scores):
        for order in itertools.permutations(range(5)):
            top = hits[sorted(order, key=lambda place: -own[place])][:3]
            reciprocals.append(1 / (1 + np.argmax(top)) if top.any() else 0)
            recalls.append(top.sum() / hits.sum())
    expected = {
        "ndcg@3": metrics.ndcg_score(gains, scores, k=3),
        "mrr@3": np.mean(reciprocals),
        "recall@3": np.mean(recalls),
    }
    assert found == pytest.approx(expected)


def test_each_segment_measures_as_it_does_alone(trained, test_log):
    frame = test_log.table.to_pandas()
    found = fk.evaluate(trained, frame, by="device", group="user", k=3)
    assert list(found) == frame["device"].value_counts().index.tolist()
    alone = frame[frame["device"] == "device_2"]
    assert found["device_2"] == pytest.approx(
        fk.evaluate(trained, alone, group="user", k=3) | {"rows": len(alone)}, abs=1e-6
    )
    assert "ndcg@3" in found["device_2"]


def two_models(random, users, is_grouped):
    """Labels, two models' probabilities, weights and groups. Both models' errors are alike within a user."""
    groups = np.repeat(np.arange(users), 12)
    own, shared = random.normal(size=(3, len(groups))), random.normal(size=(3, users))[:, groups]
    truth, first, second = (own + shared) / np.sqrt(2) if is_grouped else own
    labels = random.random(len(groups)) < sigmoid(truth - 1)
    weights = np.where(labels, 1.0, random.choice([1.0, 3.0], len(groups)))
    return labels, sigmoid(truth - 1.6 + 0.5 * first), sigmoid(truth - 1.4 + 0.8 * second), weights, groups


@pytest.mark.parametrize("is_grouped", [False, True])
def test_the_intervals_cover_the_true_difference(is_grouped):
    random = np.random.default_rng(0)

    def differences(users):
        labels, new, old, weights, groups = two_models(random, users, is_grouped)
        found = {}
        for is_probability in (True, False):
            ours, theirs = (
                intervals.estimates(labels, own, weights, is_probability, groups if is_grouped else None)
                for own in (new, old)
            )
            found |= {name: intervals.difference(ours[name], theirs[name]) for name in ours}
        return found

    truth, trials = differences(100_000), [differences(150) for _ in range(600)]
    assert len(truth) == 6 + is_grouped
    for name, true in truth.items():
        covered = np.mean([trial[name]["low"] < true["difference"] < trial[name]["high"] for trial in trials])
        assert covered == pytest.approx(0.95, abs=0.025), name


def test_a_model_its_file_and_its_export_are_measured_alike(trained, weak, stored, test_log):
    rows = test_log.table
    ours, theirs = fk.evaluate(trained, rows, group="user"), fk.evaluate(weak, rows, group="user")
    for model in (stored / "model.keras", stored / "served", str(stored / "served/1")):
        np.testing.assert_allclose(fk.predict(model, rows), fk.predict(trained, rows), atol=1e-5)
        found = fk.compare(model, weak, rows, group="user")
        assert set(found) == {"auc", "log_loss", "calibration", "group_auc"}
        for name, own in found.items():
            assert (own["new"], own["old"]) == pytest.approx((ours[name], theirs[name]), abs=1e-5)
        assert 0 < found["auc"]["low"] < found["auc"]["difference"] < found["auc"]["high"]
    with pytest.raises(fk.DataError, match="at least 10 groups"):
        fk.compare(trained, weak, rows, group="device")
    with pytest.raises(FileNotFoundError, match="There is no model at"):
        fk.predict(stored / "other.keras", rows)


def test_an_export_of_the_first_format_is_measured_too(trained, weak, stored, test_log, tmp_path):
    old = shutil.copytree(stored / "served", tmp_path / "old")
    (old / "1/assets.extra/schema.json").unlink()
    expected = fk.evaluate(trained, test_log.table)["auc"]
    assert fk.evaluate(old, test_log.table, label="click")["auc"] == pytest.approx(expected, abs=1e-5)
    assert fk.compare(weak, old, test_log.table)["auc"]["old"] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="Pass label="):
        fk.evaluate(old, test_log.table)


def test_an_export_warns_of_drift_as_its_model_does(trained, stored, test_log):
    rows = test_log.table[:3000].to_pandas()
    changed = rows.assign(price=rows["price"] * 100, site=rows["site"].str.upper(), ad=None)
    messages = []
    for model in (trained, stored / "served"):
        with pytest.warns(fk.UnknownValuesWarning) as caught:
            fk.predict(model, changed)
        messages.append([str(each.message) for each in caught])
    assert len(messages[0]) == 3
    assert messages[1] == messages[0]


def test_an_export_holds_only_a_part_of_a_large_vocabulary(tmp_path):
    rows = pd.DataFrame({"user": [f"user{number}" for number in range(200_000)], "click": np.arange(200_000) % 2})
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("user", min_count=1)], "click"), rows)
    drift.drift_reference(encoder).save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 3 * len(rows)

    def watch(users):
        drift.warn_of_drift(fk.FieldEncoder.load(tmp_path), encoder.read({"user": users}, labelled=False))

    left_out = encoder.vocabulary("user").tokens[-1000:].to_pylist()
    watch(left_out)
    with pytest.warns(fk.UnknownValuesWarning, match='"user" are unknown to the model, against 0%'):
        watch([user.upper() for user in left_out])


def two_random_models(label, weight, rows):
    schema = fk.Schema([fk.Categorical("user"), fk.Categorical("item")], label, weight)
    return [randomized(fk.models.lr(fk.FieldEncoder.fit(schema, rows)), 0.5, seed) for seed in (0, 1)]


def assert_same_figures(found, expected):
    assert found.keys() == expected.keys()
    for name, own in expected.items():
        assert found[name] == pytest.approx(own, abs=1e-5), name


@pytest.mark.parametrize("group", [None, "account"])
def test_counted_rows_and_rates_have_the_intervals_of_the_full_log(group):
    full = user_item_log(6000, 0, 20, 8).assign(n=1)
    full["account"] = full["user"].where(full["user"] < "u5")
    by_example = full.groupby(["user", "item", "account"], as_index=False, dropna=False)
    rates = by_example.agg(click=("click", "mean"), n=("n", "sum"))
    counted = full.groupby(["user", "item", "account", "click"], as_index=False, dropna=False).sum()
    models = two_random_models("click", "n", full)
    expected = fk.compare(*models, full, group=group)
    assert_same_figures(fk.compare(*models, counted, group=group), expected)
    of_rates = two_random_models(fk.Label("click", kind="rate"), "n", full)
    assert_same_figures(fk.compare(*of_rates, rates, group=group), expected)
    assert_same_figures(*(fk.evaluate(models[0], rows, group=group, k=40) for rows in (counted, full)))


def test_one_weight_for_each_class_is_no_count():
    rows = user_item_log(2000, 0, 20, 8).assign(n=1)
    models = two_random_models("click", "n", rows)
    weighted = fk.compare(*models, rows.assign(n=np.where(rows["click"], 20, 3)))
    assert weighted["auc"] == pytest.approx(fk.compare(*models, rows)["auc"])


def test_rows_with_an_empty_group_are_in_none():
    rows = user_item_log(2048, 0, 40, 8)  # in a ragged last batch, equal rows can score one bit apart
    rows["account"] = rows["user"].where(rows.index < 1024)
    models = two_random_models("click", None, rows)
    found, signed_in = (fk.evaluate(models[0], own, group="account", k=3) for own in (rows, rows.dropna()))
    for name in ("group_auc", "ndcg@3", "mrr@3", "recall@3"):
        assert found[name] == pytest.approx(signed_in[name])
    assert found["auc"] == fk.evaluate(models[0], rows)["auc"]
    assert np.isnan(fk.evaluate(models[0], rows.assign(account=""), group="account")["group_auc"])
    compared = fk.compare(*models, rows, group="account")
    each_alone = rows.assign(account=rows["account"].fillna(rows.index.to_series().astype(str)))
    assert_same_figures(compared, fk.compare(*models, each_alone, group="account"))


@pytest.mark.parametrize("argument", ["by", "group"])
def test_several_columns_are_refused(argument):
    with pytest.raises(ValueError, match=f"{argument} takes the name of one column"):
        fk.evaluate("model.keras", "rows.csv", **{argument: ["user", "site"]})


def difference_in(measure, labels, new, old, groups=None):
    is_probability = measure != "mae"
    both = (intervals.estimates(labels, own, np.ones(len(labels)), is_probability, groups) for own in (new, old))
    return intervals.difference(*(own[measure] for own in both))


def test_few_groups_get_the_interval_of_a_paired_t_test():
    labels, new, old = np.random.default_rng(0).normal(size=(3, 7, 5))
    expected = stats.ttest_rel(np.abs(new - labels).mean(1), np.abs(old - labels).mean(1)).confidence_interval()
    found = difference_in("mae", labels.ravel(), new.ravel(), old.ravel(), np.arange(35) // 5)
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected))


def test_few_clicks_get_a_wide_interval_or_none():
    random, rows = np.random.default_rng(0), np.arange(300)
    trials = [difference_in("auc", rows < 6, *random.random((2, 300))) for _ in range(1500)]
    assert np.mean([found["low"] < 0 < found["high"] for found in trials]) == pytest.approx(0.95, abs=0.02)
    for measure in ("auc", "log_loss", "calibration"):
        assert np.isnan(difference_in(measure, rows < 1, *random.random((2, 300)))["low"])
    one_mixed_group = difference_in("group_auc", rows < 101, *random.random((2, 300)), rows // 2)
    assert np.isfinite(one_mixed_group["difference"])
    assert np.isnan(one_mixed_group["high"])


def test_importance_is_the_rise_in_loss_when_a_column_is_shuffled(trained, stored, test_log):
    rows = test_log.table.to_pandas()
    table = fk.importance(stored / "served", rows)
    found = table.to_pandas().set_index("field")
    assert found["importance"].is_monotonic_decreasing
    for name in ("ad", "country"):
        shuffled = rows.assign(**{name: np.random.default_rng(1).permutation(rows[name])})
        rise = metrics.log_loss(rows["click"], fk.predict(trained, shuffled)) - fk.evaluate(trained, rows)["log_loss"]
        assert found["importance"][name] == pytest.approx(rise, abs=found["high"][name] - found["low"][name])
    assert found["low"]["ad"] > found["high"]["country"]
    bars = fk.plots.importance(table).axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(found["importance"].tolist())
