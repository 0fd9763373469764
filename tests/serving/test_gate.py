"""What the gate lets through. The models are small, and their weights are set by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fmfm_keras as fk
from fmfm_keras.scoring.exports import ExportPredictor
from fmfm_keras.serving import interface
from fmfm_keras.serving.gate import Gate
from tests.planted import sigmoid

SCORE = fk.Numeric("score", encoding="scaled")


def rows_of(count, seed=0):
    """The true logit is `score`, less 1. Every tenth row is from the north."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=count)
    clicks = (random.random(count) < sigmoid(scores - 1)).astype(int)
    regions = np.where(np.arange(count) % 10, "south", "north")
    return pd.DataFrame({"score": scores, "other": scores, "region": regions, "click": clicks, "bought": clicks})


def linear(field=SCORE, bias=-1.0, label="click"):
    """Its logit is about the field's number plus `bias`."""
    model = fk.models.lr(fk.FieldEncoder.fit(fk.Schema([field], label), rows_of(5000)))
    model.set_weights([np.full(own.shape, bias if own.ndim == 1 else 1.0) for own in model.get_weights()])
    return model


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Two that read different columns, so that a test decides by its rows how good each is."""
    base = tmp_path_factory.mktemp("served")
    return [fk.export(linear(field), base) for field in (fk.Numeric("other", encoding="scaled"), SCORE)]


def check(exports, rows, by=None, allow_new_inputs=True):
    live, new = exports
    Gate(rows, None, by, 1.0, allow_new_inputs).check(ExportPredictor(new), live)
    return json.loads((new / "assets.extra/gate.json").read_bytes())


def with_noise(rows, size):
    return rows.assign(score=(rows["score"] + np.random.default_rng(9).normal(0, size, len(rows))) / np.hypot(1, size))


def test_a_worse_version_is_stopped_with_its_figures(exports):
    rows = with_noise(rows_of(5000, seed=1), 0.7)
    with pytest.raises(fk.WorseModelError, match=r'live version, .*1\. The auc of "click"') as stopped:
        check(exports, rows)
    found = stopped.value.report["live"]["auc"]
    expected = [metrics.roc_auc_score(rows["click"], rows[name]) for name in ("score", "other")]
    assert [found["new"], found["old"]] == pytest.approx(expected, abs=1e-4)
    assert check(exports[::-1], rows)["live"]["auc"]["difference"] == pytest.approx(-found["difference"])


def test_a_version_that_ranks_well_can_be_worse_than_a_constant(tmp_path, exports):
    rows = rows_of(3000, seed=1)
    with pytest.raises(fk.WorseModelError, match=r"worse than guessing a constant\. The log_loss"):
        fk.export(linear(bias=2.0), tmp_path, unless_worse_on=rows)
    assert not list(tmp_path.iterdir())
    with pytest.raises(fk.WorseModelError, match="worse than guessing"):  # although the live one is as bad
        check(exports, rows.assign(click=1 - rows["click"]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (rows_of(100), "examples of the rarer class"),
        (rows_of(1000).assign(click=0), "lacks a class"),
        (with_noise(rows_of(200, seed=3), 0.5), "leaves a large loss open"),
    ],
)
def test_too_few_rows_are_refused(exports, rows, message):
    with pytest.raises(fk.DataError, match=f"too few rows.*{message}"):
        check(exports, rows)


def test_a_loss_in_one_segment_is_found(exports):
    rows = rows_of(20_000, seed=1)
    is_north = rows["region"] == "north"
    rows["other"] = with_noise(rows, 1.0)["score"].where(~is_north, rows["score"])
    rows["score"] = with_noise(rows, 1.0)["score"].where(is_north, rows["score"])
    assert check(exports, rows)["live"]["auc"]["low"] > 0
    with pytest.raises(fk.WorseModelError, match="""Where "region" is 'north', the auc"""):
        check(exports, rows, by="region")


def test_many_segments_raise_no_false_alarm(exports):
    rows = rows_of(60_000, seed=1)
    noise = np.random.default_rng(2).normal(0, 0.6, (2, len(rows)))
    rows[["score", "other"]] = (rows["score"].to_numpy() + noise).T * 0.7
    rows["region"] = np.where(rows.index < 30, "small", rows.index % 200)
    segments = check(exports, rows, by="region")["segments"]
    assert len(segments) == 200
    assert "small" not in segments


def test_a_new_input_must_be_allowed(exports):
    with pytest.raises(fk.WorseModelError, match=r'needs the input "score".*allow_new_inputs'):
        check(exports, rows_of(1000), allow_new_inputs=False)


def test_lost_signatures_and_outputs_and_changed_types_are_found(exports, tmp_path):
    schema = fk.Schema([fk.Categorical("score"), fk.Categorical("region")], ["click", "bought"])
    live = fk.export(fk.models.lr(fk.FieldEncoder.fit(schema, rows_of(100))), tmp_path, context=["region"])
    lost, changed = (" ".join(find(exports[1], live)) for find in (interface.lost_outputs, interface.new_inputs))
    assert 'lacks the signature "rank"' in lost
    assert "['bought', 'click']" in lost
    assert 'takes "score" as float32 (None,), and the live version as string (None,)' in changed
    with pytest.raises(fk.WorseModelError, match='"rank"'):
        check([live, exports[1]], rows_of(1000).assign(score=1.5))


def test_the_folder_of_a_version_is_refused(exports, tmp_path):
    model = linear()
    for folder in (exports[0], exports[0].with_name("3"), tmp_path / "served/1"):
        with pytest.raises(ValueError, match="folder of one version"):
            fk.export(model, folder)
    assert sorted(path.name for path in exports[0].parent.iterdir()) == ["1", "2"]
    assert not list(tmp_path.iterdir())
