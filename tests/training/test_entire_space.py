"""ESMM's loss, and the builders' defaults for a model of one's own."""

import keras
import numpy as np
import pytest
from sklearn.metrics import log_loss

import fmfm_keras as fk
from tests.support import randomized

LOG = fk.synthetic_shop(600).log
FIELDS = [fk.Categorical("user"), fk.Categorical("item")]


@pytest.mark.parametrize("entire_space", [True, False])
def test_the_first_loss_is_that_of_the_paper(entire_space):
    schema = fk.Schema(FIELDS, ["click", fk.Label("bought", given="click", entire_space=entire_space)])
    assert fk.Schema.from_dict(schema.to_dict()) == schema
    model = randomized(fk.models.lr(fk.FieldEncoder.fit(schema, LOG), l2=0.0))
    fk.features.input_layer_of(model).unknown_rate = 0
    before, clicks, buys = fk.predict(model, LOG), LOG["click"].to_numpy(), LOG["bought"].to_numpy()
    expected = log_loss(clicks, before["click"]) + (
        log_loss(buys, before["click_and_bought"])
        if entire_space
        else log_loss(buys[clicks == 1], before["bought"][clicks == 1]) * clicks.mean()
    )
    fk.train(LOG, model=model, valid=LOG, epochs=1, batch_size=len(LOG), verbose=False)
    assert model.history.history["loss"] == pytest.approx([expected], rel=1e-5)


def test_it_stays_calibrated_with_down_sampled_negatives():
    log = fk.synthetic_shop(30_000).log
    schema = fk.Schema(FIELDS, ["click", fk.Label("bought", given="click", entire_space=True)])
    model = fk.train(log, schema=schema, model="lr", negative_rate=0.3, epochs=3, verbose=False)
    assert fk.predict(model, log)["click_and_bought"].mean() == pytest.approx(np.mean(log["bought"]), rel=0.07)


def test_it_needs_its_condition_among_the_labels():
    with pytest.raises(ValueError, match='needs "click" among the labels'):
        fk.Schema(FIELDS, fk.Label("bought", given="click", entire_space=True))
    with pytest.raises(ValueError, match="with a condition"):
        fk.Label("bought", entire_space=True)


def test_a_model_of_ones_own_can_have_the_builders_penalty_and_dropout():
    encoder = fk.FieldEncoder.fit(fk.Schema(FIELDS, "click"), LOG)
    theirs = fk.models.fmfm(encoder, 16).get_layer("embedding")
    ours = fk.models.embedding_layer(encoder, name="embedding")
    assert ours.get_config() == theirs.get_config()
    assert ours.l2 > 0
    assert fk.models.embedding_layer(encoder, 4, dropout=0.5).dropout == 0.5
    inputs, features = encoder.inputs()
    assert keras.Model(inputs, ours(features)).output.shape == (None, 2, 16)
