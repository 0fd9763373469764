"""A run that is interrupted, repeated or resumed loses nothing."""

import keras
import numpy as np
import pytest

import fmfm_keras as fk
from fmfm_keras import defaults
from fmfm_keras.features import inference
from fmfm_keras.training.trainer import Trainer

ROWS = fk.synthetic_log(2000).table
ENCODER = fk.FieldEncoder.fit(fk.Schema.infer(ROWS, "click"), ROWS)


def at_epoch(number, action):
    return keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epoch == number and action())


def ctrl_c():
    raise KeyboardInterrupt


def interrupted(**options):
    with pytest.raises(KeyboardInterrupt) as caught:
        fk.train(ROWS, callbacks=[at_epoch(2, ctrl_c)], verbose=False, **options)
    return caught.value.model


def test_ctrl_c_leaves_the_best_weights_on_the_error_and_in_the_checkpoint(tmp_path):
    model = interrupted(label="click", valid=ROWS[:500], checkpoint_dir=tmp_path)
    assert len(model.history.history["val_auc"]) == 2
    assert fk.evaluate(model, ROWS[:500])["auc"] == pytest.approx(max(model.history.history["val_auc"]))
    alone = keras.saving.load_model(tmp_path / "checkpoint-best.keras")
    np.testing.assert_array_equal(fk.predict(alone, ROWS), fk.predict(model, ROWS))
    finished = fk.train(ROWS, "click", valid=ROWS[:500], checkpoint_dir=tmp_path, epochs=0, verbose=False)
    assert fk.evaluate(finished, ROWS)["auc"] == pytest.approx(fk.evaluate(model, ROWS)["auc"], abs=1e-5)


def test_ctrl_c_in_the_last_pass_leaves_the_weights_that_validated(monkeypatch):
    rows = ROWS.to_pandas().assign(when=np.arange(len(ROWS)))
    options = {"time": "when", "ignore": ["when"], "epochs": 2, "verbose": False}
    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "learn_held_out_rows", lambda *_: None)
        validated = fk.train(rows, "click", **options)
    monkeypatch.setattr(Trainer, "_lower_rate", lambda *_, share_done: share_done > 0.5 and ctrl_c())
    with pytest.raises(KeyboardInterrupt) as caught:
        fk.train(rows, "click", **options)
    np.testing.assert_equal(caught.value.model.get_weights(), validated.get_weights())


@pytest.mark.parametrize("wrong", [{"epochs": 0.5}, {"epochs": -1}, {"max_absent": -1}])
def test_a_count_that_is_negative_or_a_fraction_is_refused(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be 0 or more, and a whole number"):
        fk.train(ROWS, "click", **wrong)


def test_a_checkpoint_survives_other_defaults_another_inference_and_another_keras(tmp_path, monkeypatch):
    unbroken = fk.train(ROWS, "click", epochs=8, verbose=False)
    interrupted(label="click", epochs=8, checkpoint_dir=tmp_path)
    for name, value in {
        "HOLDOUT_SHARE": 0.3,
        "AVERAGE_DECAY": 0.1,
        "PENALTY_GROWTH": 9,
        "PATIENCE": 1,
        "EPOCHS": 3,
    }.items():
        monkeypatch.setattr(defaults, name, value)
    for name, value in {"l2": 0.5, "batch_size": 7, "learning_rate": 1.0, "matrix_l2": 0.9}.items():
        monkeypatch.setattr(defaults.Recipe, name, value)
    monkeypatch.setattr(defaults.Recipe, "dropout", property(lambda recipe: 0.9, lambda recipe, given: None))
    monkeypatch.setattr(inference, "guess", lambda name, profile: (fk.Categorical(name), ""))
    resumed = fk.train(ROWS, "click", checkpoint_dir=tmp_path, verbose=False)
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())


def test_a_model_of_ones_own_resumes_in_place_and_under_a_keras_with_more_options(tmp_path, monkeypatch):
    def built():
        keras.utils.set_random_seed(0)
        model = fk.models.fm(ENCODER, 2)
        model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
        return model

    unbroken = fk.train(ROWS, model=built(), epochs=4, verbose=False)
    model, config = interrupted(model=built(), checkpoint_dir=tmp_path), keras.optimizers.Adam.get_config
    monkeypatch.setattr(keras.optimizers.Adam, "get_config", lambda self: config(self) | {"new_option": 1})
    for start in (model, built()):
        fk.train(ROWS, model=start, epochs=4, checkpoint_dir=tmp_path, verbose=False)
        np.testing.assert_equal(start.get_weights(), unbroken.get_weights())


def test_another_starting_model_is_refused_and_left_as_it_is(tmp_path):
    first, second = fk.models.fm(ENCODER, 2), fk.models.fm(ENCODER, 2)
    fk.train(ROWS, model=first, epochs=1, checkpoint_dir=tmp_path, verbose=False)
    before = second.get_weights()
    for _ in range(2):
        with pytest.raises(ValueError, match=r"starting model's weights.*set_random_seed"):
            fk.train(ROWS, model=second, epochs=1, checkpoint_dir=tmp_path, verbose=False)
    np.testing.assert_equal(second.get_weights(), before)


def test_a_second_run_in_the_folder_is_refused_before_it_reads(tmp_path):
    def second_run():
        with pytest.raises(ValueError, match="Another run is using"):
            fk.train(tmp_path / "absent.csv", "click", checkpoint_dir=tmp_path)
        refused.append(True)

    refused = []
    fk.train(
        ROWS, "click", model="lr", epochs=1, checkpoint_dir=tmp_path, callbacks=[at_epoch(0, second_run)], verbose=False
    )
    assert refused


def test_a_higher_patience_goes_on_from_a_run_that_had_stopped(tmp_path):
    rows = fk.synthetic_log(1500).table
    first, more = (fk.train(rows, "click", patience=n, checkpoint_dir=tmp_path, verbose=False) for n in (1, 3))
    assert len(more.history.history["loss"]) >= len(first.history.history["loss"]) + 2
    np.testing.assert_equal(more.get_weights(), fk.train(rows, "click", patience=3, verbose=False).get_weights())
