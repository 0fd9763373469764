"""What `train` chooses: its settings, and with `model="auto"` the model."""

import keras
import numpy as np
import pytest

import fmfm_keras as fk
from fmfm_keras import defaults
from fmfm_keras.models.blending import blend
from tests.support import job, logit, randomized, serve

TRAIN, VALID, TEST = (
    fk.synthetic_log(rows, seed, triple_effect=1.5).table for seed, rows in enumerate([20_000, 4000, 8000])
)


def test_the_settings_are_shown_and_saved(capsys, tmp_path):
    model = fk.train(TRAIN, "click", valid=VALID, epochs=2)
    settings, printed = fk.settings_of(model), capsys.readouterr().out
    assert f"batch_size=256, learning_rate={settings['learning_rate']:.4g}, l2=0.0005, dropout=0.1" in printed
    assert settings["l2"] == pytest.approx(0.0005)
    model.save(tmp_path / "model.keras")
    assert fk.settings_of(keras.saving.load_model(tmp_path / "model.keras")) == settings
    given = {"batch_size": 100, "learning_rate": 0.02, "l2": 1e-4, "dropout": 0.2}
    assert fk.settings_of(fk.train(TRAIN, "click", epochs=2, verbose=False, **given)) == given
    with pytest.raises(ValueError, match="holds no settings"):
        fk.settings_of(fk.models.fm(fk.encoder_of(model)))


def test_a_blend_is_the_mean_of_the_logits_and_goes_everywhere(encoder, requests, tmp_path):
    members = [randomized(fk.models.BUILDERS[name](encoder, 4), 0.1) for name in defaults.CANDIDATES]
    blend(members).save(tmp_path / "blend.keras")
    model = keras.saving.load_model(tmp_path / "blend.keras")
    scores = fk.predict(model, requests)
    np.testing.assert_allclose(logit(scores), np.mean([logit(fk.predict(m, requests)) for m in members], 0), atol=1e-4)
    np.testing.assert_allclose(serve(job(fk.export(model, tmp_path / "served"), requests))[0], scores, atol=1e-5)
    unmoved = fk.train(requests, valid=requests, warm_start=model, epochs=0, verbose=False)
    np.testing.assert_allclose(fk.predict(unmoved, requests), scores, atol=1e-5)


@pytest.mark.slow
def test_auto_finds_what_fmfm_misses_and_resumes(capsys, tmp_path):
    options = {"valid": VALID, "epochs": 6, "memory": False}  # with counts, validation sees fewer than scoring does
    model = fk.train(TRAIN, "click", model="auto", checkpoint_dir=tmp_path, **options)
    settings = fk.settings_of(model)
    assert [row["model"] for row in settings["tried"]][:4] == list(defaults.CANDIDATES)
    assert settings["reason"] in capsys.readouterr().out
    alone = fk.train(TRAIN, "click", verbose=False, **options)
    assert settings["tried"][0]["auc"] == pytest.approx(fk.evaluate(alone, VALID)["auc"], abs=1e-5)
    assert fk.evaluate(model, TEST)["auc"] > fk.evaluate(alone, TEST)["auc"] + 0.01
    steps = []
    counting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step))
    again = fk.train(TRAIN, "click", model="auto", checkpoint_dir=tmp_path, callbacks=[counting], **options)
    assert not steps
    np.testing.assert_allclose(fk.predict(again, TEST), fk.predict(model, TEST), atol=1e-5)
    warm = fk.train(VALID, warm_start=model, model="auto", epochs=1, verbose=False)
    assert fk.evaluate(warm, TEST)["auc"] > fk.evaluate(alone, TEST)["auc"]


def test_a_loser_is_stopped(monkeypatch):
    monkeypatch.setattr(defaults, "CANDIDATES", ("fmfm", "lr"))
    model = fk.train(TRAIN, "click", valid=VALID, model="auto", patience=20, epochs=12, verbose=False)
    assert [row["stopped"] for row in fk.settings_of(model)["tried"]][:2] == [False, True]
    assert model.name == "fmfm"


def test_on_few_clicks_all_candidates_are_averaged(monkeypatch):
    monkeypatch.setattr(defaults, "CANDIDATES", ("fmfm", "fm"))
    model = fk.train(TRAIN[:2000], "click", model="auto", epochs=1, verbose=False)
    assert fk.settings_of(model)["reason"] == "Chose fmfm + fm."


@pytest.mark.parametrize("error", [KeyboardInterrupt(), RuntimeError("of a callback"), MemoryError("too large")])
def test_a_finished_candidate_is_not_lost(error, monkeypatch):
    def fail_in_the_second(step, logs):
        if failing.model.name == "lr":
            raise error

    monkeypatch.setattr(defaults, "CANDIDATES", ("fmfm", "lr"))
    failing = keras.callbacks.LambdaCallback(on_train_batch_end=fail_in_the_second)
    options = {"model": "auto", "epochs": 1, "callbacks": [failing], "verbose": False}
    if isinstance(error, MemoryError):
        reason = fk.settings_of(fk.train(TRAIN[:1000], "click", **options))["reason"]
        assert reason == "Chose fmfm. lr could not be trained: too large"
        return
    with pytest.raises(type(error)) as caught:
        fk.train(TRAIN[:1000], "click", **options)
    assert caught.value.model.name == "fmfm"


def test_a_spent_budget_still_gives_a_model():
    model = fk.train(TRAIN, "click", model="auto", time_budget=1e-9, verbose=False)
    assert model.name == "fmfm"
    assert len(model.history.history["loss"]) == 1
    assert "No time was left for deep_fm" in fk.settings_of(model)["reason"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding_dim": 4}, "chooses the builder"),
        ({"epochs": 0}, "without training"),
        ({"time_budget": 0}, "above 0"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fk.train("unread.csv", "click", model="auto", **options)


def test_a_run_that_was_out_of_time_goes_on_to_the_same_weights(tmp_path):
    options = {"epochs": 2, "verbose": False}
    fk.train(VALID, "click", time_budget=1e-9, checkpoint_dir=tmp_path, **options)
    resumed = fk.train(VALID, "click", checkpoint_dir=tmp_path, **options)
    np.testing.assert_equal(resumed.get_weights(), fk.train(VALID, "click", **options).get_weights())
