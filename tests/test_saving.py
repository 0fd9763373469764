import json
import zipfile

import keras
import numpy as np
import pytest

import fmfm_keras as fk
from tests.support import EVERY_KIND, ROOT, every_kind, python, randomized

TOKENS = ["two\nlines", 'say "hi"', "a,b", "北京", "naïve", "a\rb", "", "=1+1", "[UNK]", "a\0b"]


def model_on(tokens):
    columns = {"y": [0, 1] * len(tokens), "a": tokens * 2, "b": tokens[::-1] * 2}
    encoder = fk.FieldEncoder.fit(fk.Schema([fk.Categorical("a"), fk.Categorical("b")], "y"), columns)
    return randomized(fk.models.fmfm(encoder)), columns


def test_a_model_reloads_in_a_new_process_with_any_tokens(tmp_path):
    model, columns = model_on(TOKENS)
    model.save(tmp_path / "model.keras")
    script = """
import json, sys, keras, fmfm_keras as fk
print(fk.predict(keras.saving.load_model("model.keras"), json.load(sys.stdin)).tolist())"""
    found = json.loads(python("-c", script, input=json.dumps(columns), cwd=tmp_path).stdout)
    assert found == fk.predict(model, columns).tolist()
    assert len(set(found[: len(TOKENS)])) == len(TOKENS)
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        config = archive.read("config.json")
    assert b'"format_version": 1' in config
    assert b"Lambda" not in config


@pytest.mark.filterwarnings("ignore:Skipping nested container")  # Keras, as it gives up on the file
def test_weights_load_only_against_their_own_vocabularies(tmp_path):
    (model, columns), (same, _), (other, _) = model_on(["a", "b"]), model_on(["a", "b"]), model_on(["a", "c"])
    randomized(model, seed=1).save_weights(tmp_path / "model.weights.h5")
    same.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(fk.predict(same, columns), fk.predict(model, columns))
    with pytest.raises(ValueError, match="trained with other vocabularies"):
        other.load_weights(tmp_path / "model.weights.h5")


def test_a_reloaded_model_goes_on_training_with_its_penalty_and_optimizer(encoder, tmp_path):
    model = fk.models.fmfm(encoder, l2=0.1, dropout=0.0)
    model.get_layer("fields").unknown_rate = 0
    model.compile(fk.optimizers.LazyAdam(), "binary_crossentropy", metrics=[fk.metrics.AUC()])
    (batch,) = fk.dataset(every_kind(50), encoder)
    model.train_on_batch(*batch)
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, reloaded):
        each.train_on_batch(*batch)
    for ours, theirs in zip(model.get_weights(), reloaded.get_weights()):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_files_of_format_version_1_open_whole():
    """They were written by 0.1.0, and are never written again."""
    stored = ROOT / "tests/stored"
    model, rows = (
        keras.saving.load_model(stored / "version1.keras"),
        json.loads((stored / "version1_scores.json").read_text()),
    )
    np.testing.assert_allclose(fk.predict(model, rows), rows["probability"], atol=1e-6)
    assert int(model.optimizer.iterations) == 4
    assert fk.Schema.load(stored / "version1.json") == fk.encoder_of(model).schema == EVERY_KIND
