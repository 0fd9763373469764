import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import fmfm_keras as fk
from tests.support import EVERY_KIND, every_kind, python, randomized

TOKENS = ["two\nlines", 'say "hi"', "a,b", "北京", "naïve", "a\rb", "", "=1+1", "[UNK]", "a\0b"]


def disk_is_full(*_):
    raise OSError("The disk is full")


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
    assert b'"format_version": 3' in config
    assert b"Lambda" not in config


@pytest.mark.filterwarnings("ignore:Skipping nested container")  # Keras, as it gives up on the file
def test_weights_load_only_against_their_own_vocabularies(tmp_path):
    (model, columns), (same, _), (other, _) = model_on(["a", "b"]), model_on(["a", "b"]), model_on(["a", "c"])
    randomized(model, seed=1).save_weights(tmp_path / "model.weights.h5")
    same.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(fk.predict(same, columns), fk.predict(model, columns))
    before = other.get_weights()
    with pytest.raises(ValueError, match="trained with other vocabularies"):
        other.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_equal(other.get_weights(), before)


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


def test_a_save_that_fails_leaves_the_earlier_file(tmp_path, monkeypatch):
    (old, columns), (new, _) = model_on(["a", "b"]), model_on(["a", "c"])
    for save, name in (("save", "model.keras"), ("save_weights", "model.weights.h5")):
        getattr(old, save)(tmp_path / name)
        before = (tmp_path / name).read_bytes()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
            patch.setattr(fk.layers.FieldEmbedding, "save_own_variables", disk_is_full)
            getattr(new, save)(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 2
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(reloaded) is type(old)  # so its own saves are as safe
    np.testing.assert_array_equal(fk.predict(reloaded, columns), fk.predict(old, columns))


def test_a_save_keeps_a_link_and_the_files_mode(tmp_path):
    model, _ = model_on(["a", "b"])
    (tmp_path / "model.keras").touch(0o640)
    (tmp_path / "latest.keras").symlink_to("model.keras")
    model.save(tmp_path / "latest.keras")
    assert (tmp_path / "latest.keras").is_symlink()
    assert (tmp_path / "model.keras").stat().st_mode & 0o777 == 0o640
    assert zipfile.is_zipfile(tmp_path / "model.keras")


def test_a_schema_and_an_encoder_are_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    old, new = (fk.encoder_of(model_on(tokens)[0]) for tokens in (["a", "b"], ["a", "c"]))
    old.save(tmp_path)
    old.schema.save(tmp_path / "schema.json")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", lambda path, *_, **__: disk_is_full(path.write_bytes(b"{")))
        for save in (lambda: new.save(tmp_path), lambda: EVERY_KIND.save(tmp_path / "schema.json")):
            with pytest.raises(OSError, match="full"):
                save()
    assert fk.FieldEncoder.load(tmp_path).digest == old.digest
    assert fk.Schema.load(tmp_path / "schema.json") == old.schema
    new.save(tmp_path)
    assert fk.FieldEncoder.load(tmp_path).digest == new.digest
    assert len(list(tmp_path.glob("*.arrow"))) == 1
