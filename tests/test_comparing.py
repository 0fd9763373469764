"""Segments, rankings, importances, `compare`, and the gate."""

import itertools
import shutil

import numpy as np
import pytest
from sklearn import metrics

import fmfm_keras as fk
from fmfm_keras.scoring import intervals, ranking
from tests.planted import sigmoid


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


def test_the_gate(trained, weak, test_log, tmp_path):
    rows = test_log.table.to_pandas()
    with pytest.raises(fk.WorseModelError, match="worse than guessing"):
        fk.export(weak, tmp_path, unless_worse_on=rows.assign(click=1 - rows["click"]))
    assert [fk.export(model, tmp_path, unless_worse_on=rows).name for model in (weak, trained, trained)] == [
        "1",
        "2",
        "3",
    ]
    with pytest.raises(fk.WorseModelError, match=r'live version, .*3\. The auc of "click" is 0.6\d+ against 0.7'):
        fk.export(weak, tmp_path, unless_worse_on=rows)
    with pytest.raises(fk.DataError, match="lacks a class"):
        fk.export(weak, tmp_path, unless_worse_on=rows.assign(click=0))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "3"]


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
