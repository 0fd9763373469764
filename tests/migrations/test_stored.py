"""What a release has stored opens in every later one. Each release's own `stored/write.py` wrote its files."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import fmfm_keras as fk
from tests.stored import write
from tests.support import EVERY_KIND, ROOT, every_kind, job, serve

STORED = ROOT / "tests/stored"
SCORES = {release: json.loads((STORED / release / "scores.json").read_text()) for release in ("0.2.0", "0.3.0")}


def named_in_each_release(part):
    return [(release, name) for release, scores in SCORES.items() for name in scores[part]]


def rows_and_scores(release, name):
    stored = SCORES[release]
    if release == "0.2.0":  # all its models read the same rows, and have one label
        return stored["requests"], {"probability": stored["models"][name]}
    return stored["requests"][stored["models"][name]["rows"]], stored["models"][name]["scores"]


def assert_scores(model, rows, expected, tolerance=1e-6):
    found = fk.predict(model, rows, keep=[]).to_pydict()
    assert found.keys() == expected.keys()
    for output, scores in expected.items():
        np.testing.assert_allclose(found[output][: len(scores)], scores, atol=tolerance, rtol=1e-6)


def test_the_files_of_0_1_0():
    model = keras.saving.load_model(STORED / "version1.keras")
    rows = json.loads((STORED / "version1_scores.json").read_text())
    np.testing.assert_allclose(fk.predict(model, rows), rows["probability"], atol=1e-6)
    assert int(model.optimizer.iterations) == 4
    assert fk.Schema.load(STORED / "version1.json") == fk.encoder_of(model).schema == EVERY_KIND


@pytest.mark.parametrize(("release", "name"), named_in_each_release("models"))
def test_a_model_scores_as_it_did_also_once_it_is_saved_again(release, name, tmp_path):
    model = keras.saving.load_model(STORED / release / f"{name}.keras")
    model.save(tmp_path / "again.keras")
    for each in (model, keras.saving.load_model(tmp_path / "again.keras")):
        assert_scores(each, *rows_and_scores(release, name))


@pytest.mark.parametrize("name", ["fmfm", "labels", "memory"])
def test_an_export_scores_as_it_did(name):
    assert_scores(STORED / "0.3.0/exports" / name, *rows_and_scores("0.3.0", name), tolerance=1e-5)


@pytest.mark.parametrize("name", ["memory", "dropped", "blend"])
def test_a_stored_model_exports_with_the_same_scores(name, tmp_path):
    fk.export(keras.saving.load_model(STORED / f"0.3.0/{name}.keras"), tmp_path)
    assert_scores(tmp_path, *rows_and_scores("0.3.0", name), tolerance=1e-5)


@pytest.mark.parametrize("release", SCORES)
def test_the_compiled_model_goes_on_training(release):
    model = keras.saving.load_model(STORED / release / "compiled.keras")
    history = model.fit(fk.dataset(every_kind(400), fk.encoder_of(model), 100), verbose=0).history
    assert int(model.optimizer.iterations) == 8
    assert 0 < history["auc"][0] < 1


@pytest.mark.parametrize("release", SCORES)
def test_the_schema_the_encoder_and_the_weights(release):
    encoder = fk.FieldEncoder.load(STORED / release / "encoder")
    assert fk.Schema.load(STORED / release / "schema.json") == encoder.schema == EVERY_KIND
    for each in (encoder, fk.FieldEncoder.fit(EVERY_KIND, every_kind(400))):
        model = fk.models.fm(each, **write.MODELS["fm"])
        model.load_weights(STORED / release / "fm.weights.h5")
        assert_scores(model, *rows_and_scores(release, "fm"))


@pytest.mark.parametrize("release", SCORES)
def test_a_model_reads_text_as_it_did(release, tmp_path):
    model = keras.saving.load_model(STORED / release / "spellings.keras")
    warm = fk.train(write.SPELLINGS, valid=write.SPELLINGS, warm_start=model, epochs=0, verbose=False)
    (served,) = serve(job(fk.export(model, tmp_path), write.SPELLINGS))
    for scores in (fk.predict(model, write.SPELLINGS), fk.predict(warm, write.SPELLINGS), served):
        np.testing.assert_allclose(scores, SCORES[release]["spellings"], atol=1e-6)


def copy_of_run(release, name, tmp_path):
    """The arguments with which the unfinished run goes on, in a copy of its folder."""
    folder = shutil.copytree(STORED / release / "checkpoints" / name, tmp_path / "run")
    return write.located(write.RUNS[name], STORED / release) | write.RUN_OPTIONS | {"checkpoint_dir": folder}


@pytest.mark.parametrize("name", SCORES["0.2.0"]["runs"])
def test_a_checkpoint_of_0_2_0_resumes_and_is_left_as_it_is(name, tmp_path):
    options = copy_of_run("0.2.0", name, tmp_path)
    before = (options["checkpoint_dir"] / "checkpoint.npz").read_bytes()
    with pytest.raises(ValueError, match="differs in: seed"):
        fk.train(**options, seed=1)
    steps = []
    counting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step))
    fk.train(**options | {"epochs": 3}, callbacks=[counting])
    assert steps[0] == 1  # it was stopped after the first step of its third epoch
    model = fk.train(**options)  # which goes on from the migrated checkpoint
    rows = options["source"] if name == "warm" else STORED / "0.2.0/log/part-1.csv"
    assert_scores(model, rows, {"probability": SCORES["0.2.0"]["runs"][name]}, tolerance=1e-5)
    assert (options["checkpoint_dir"] / "checkpoint.npz").read_bytes() == before


def resumed_scores(name, tmp_path):
    """Of a run of 0.3.0 that goes on here, and of the unbroken run then."""
    options, steps = copy_of_run("0.3.0", name, tmp_path), []
    before = {path: path.read_bytes() for path in options["checkpoint_dir"].rglob("checkpoint.npz")}
    counting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step))
    model = fk.train(**options, callbacks=[counting])
    assert steps[0] == 1  # it was stopped after the first step of its third epoch
    assert all(path.read_bytes() == content for path, content in before.items())
    output, then = next(iter(SCORES["0.3.0"]["runs"][name].items()))
    return fk.predict(model, options["source"], keep=[])[output].to_numpy()[:40], np.array(then)


@pytest.mark.parametrize("name", ["held_out", "with_valid", "warm", "labels"])
def test_a_checkpoint_of_0_3_0_resumes_to_nearly_the_same_scores(name, tmp_path):
    """Not to the very same, since the penalty of its last epochs no longer follows the validation loss."""
    np.testing.assert_allclose(*resumed_scores(name, tmp_path), atol=0.01)


@pytest.mark.parametrize("name", ["by_time", "warm_memory", "ffm"])
def test_one_that_now_ends_in_another_way_keeps_its_order(name, tmp_path):
    """Its bias or its memory was fitted at the end, or another epoch was kept."""
    assert np.corrcoef(*resumed_scores(name, tmp_path))[0, 1] > 0.9


def test_one_of_auto_ends_in_a_blend_that_fits_no_worse(tmp_path):
    now, then = resumed_scores("auto", tmp_path)
    clicks = pd.read_csv(min((STORED / "0.3.0/log").iterdir()))["click"][:40]
    assert log_loss(clicks, now) <= log_loss(clicks, then)


def test_one_that_would_have_got_a_memory_of_pairs_ends_without(tmp_path):
    now, then = resumed_scores("memory", tmp_path)
    assert 0 < now.std() < then.std()


def test_an_old_checkpoint_refuses_other_data(tmp_path):
    folder = copy_of_run("0.2.0", "held_out", tmp_path)["checkpoint_dir"]
    with pytest.raises(ValueError, match=r"differs in: training data.*left as it is"):
        fk.train(STORED / "0.2.0/log/part-1.csv", "click", embedding_dim=2, checkpoint_dir=folder, verbose=False)
    assert [path.name for path in folder.iterdir() if path.name != ".lock"] == ["checkpoint.npz"]
