"""Pretrained vectors: their files, their scale, and the share of the data that they cover."""

import gzip

import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from fmfm_keras.training.pretrained import TokenVectors
from tests import planted
from tests.support import user_item_log, written

LOG = user_item_log(600, 0, users=5, items=40)
TOKENS = [f"i{number}" for number in range(60)]
VECTORS = np.random.default_rng(0).normal(size=(60, 4))


def started(vectors, tokens=TOKENS, rows=LOG, **options):
    label = None if "warm_start" in options else "click"
    pretrained = {"item": {"token": tokens, "vector": vectors}}
    return fk.train(rows, label, valid=rows, pretrained=pretrained, epochs=0, verbose=False, **options)


def rows_of(model, tokens=TOKENS):
    return np.stack(fk.embeddings(model, "item").to_pandas().set_index("token")["vector"][tokens])


@pytest.mark.parametrize("header", ["", "4 2\n"])
@pytest.mark.parametrize("name", ["words.txt", "glove.6B.2d.gz"])
def test_word2vec_and_glove_text(header, name, tmp_path):
    text = (header + ', 1 -2.5 \n" 3e-1 4\r\n. . . 5 6\n7\t7 8').encode()
    found = TokenVectors.read(written(tmp_path / name, gzip.compress(text) if name.endswith(".gz") else text))
    assert found.tokens.to_pylist() == [",", '"', ". . .", "7"]
    np.testing.assert_allclose(found.vectors, [[1, -2.5], [0.3, 4], [5, 6], [7, 8]])


def test_of_two_spellings_of_a_token_the_first_counts(tmp_path):
    found = TokenVectors.read(written(tmp_path / "a.vec", "true 1 2\n7 3 4\nTrue 5 6\n7.0 7 8\n"))
    assert (found.tokens.to_pylist(), found.vectors.tolist()) == (["true", "7"], [[1, 2], [3, 4]])


def test_a_table_in_a_text_file_is_still_a_table(tmp_path):
    found = TokenVectors.read(written(tmp_path / "a.txt", "token,vector\na,1 2\n"))
    assert (found.tokens.to_pylist(), found.vectors.tolist()) == (["a"], [[1, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"2 2\na 1 2\nb 1 2 3\n", "line 3.*3 numbers, not 2"),
        (b"3 2\na 1 2\n", "has 1 vectors, and its first line says 3"),
        (b"1 2\na " + np.float32([1, 2]).tobytes(), "word2vec's binary format"),
    ],
)
def test_faults_in_word_vectors_are_named(content, message, tmp_path):
    with pytest.raises(fk.DataError, match=message):
        TokenVectors.read(written(tmp_path / "a.txt", content))


def test_the_scale_does_not_matter_and_a_warm_start_keeps_the_one_it_has():
    small, large = started(1e-3 * VECTORS), started(50 * VECTORS, freeze=True)
    factor = rows_of(small)[0, 0] / VECTORS[0, 0]
    for model in (small, large):
        np.testing.assert_allclose(rows_of(model), factor * VECTORS, rtol=1e-5)
    more = np.vstack([VECTORS, np.full((1, 4), 100.0)])
    warm = started(more, [*TOKENS, "new"], warm_start=large, freeze=True)
    np.testing.assert_allclose(rows_of(warm, [*TOKENS, "new"]), factor * more, rtol=1e-5)


@pytest.mark.parametrize(("name", "fields"), [("fmfm", ["item"]), ("fm", ["item", "user"])])
def test_short_vectors_teach_what_the_rows_are_too_few_for(name, fields):
    random = np.random.default_rng(0)
    vectors = {"user": random.normal(size=(30, 8)), "item": random.normal(size=(400, 8))}
    user, item = random.integers(30, size=9000), random.integers(400, size=9000)
    truth = planted.sigmoid(0.6 * np.sum(vectors["user"][user] * vectors["item"][item], axis=1))
    log = pd.DataFrame({"user": user, "item": item, "click": random.random(9000) < truth})
    given = {field: {"token": range(len(vectors[field])), "vector": 0.01 * vectors[field]} for field in fields}
    model = fk.train(log[:7000], "click", model=name, pretrained=given, verbose=False)
    assert planted.share_of_best(log["click"][7000:], fk.predict(model, log[7000:]), truth[7000:]) > 0.85


def test_a_table_must_cover_the_data_or_what_is_new_in_it():
    with pytest.raises(fk.DataError, match=r"""pretrained\["item"\] has a vector for only \d% .*'i38', and lacks"""):
        started(VECTORS[38:], TOKENS[38:])
    today = LOG.assign(item=np.where(np.arange(len(LOG)) < 10, "new", LOG["item"]))
    warm = started(np.ones((1, 4)), ["new"], today, warm_start=started(VECTORS))
    np.testing.assert_allclose(rows_of(warm, ["new"]), np.sqrt(np.mean(rows_of(warm) ** 2)), rtol=1e-5)


@pytest.mark.parametrize("name", ["fmfm", "fwfm"])
def test_the_first_predictions_are_about_as_good_as_the_click_rate(name):
    assert fk.evaluate(started(VECTORS, model=name), LOG)["normalized_entropy"] < 1.05
