import io

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

import fmfm_keras as fk
from fmfm_keras.analysis.information import pair_information
from fmfm_keras.data.store import RowStore
from tests.serving.test_export import MIXED
from tests.support import logit, randomized


def row_sums(table):
    return sum(column.to_numpy().astype(np.float64) for column in table.columns)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("lr", "poly2", "fm", "ffm", "fwfm", "fvfm", "fmfm")),
        ("poly2", {"linear": None}),
        ("fmfm", {"embedding_dim": MIXED, "pairs": [("tags", "user"), ("score", "when_hour")]}),
    ],
)
def test_explanations_sum_to_the_logit(name, options, encoder, requests):
    model = randomized(fk.models.BUILDERS[name](encoder, **options), 0.15)
    found = fk.explain(model, requests)
    total = found.bias + row_sums(found.fields) + row_sums(found.pairs)
    np.testing.assert_allclose(total, logit(fk.predict(model, requests)), atol=1e-5)
    alone = fk.explain(model, {name: values[:1] for name, values in requests.items()})
    assert alone.fields.to_pylist()[0] == pytest.approx(found.fields.to_pylist()[0], abs=1e-6)
    for row in found.field_importance.to_pylist():
        assert row["importance"] == pytest.approx(np.abs(found.fields[row["field"]]).mean(), abs=1e-6)


def test_the_planted_pairs_rank_first(trained, test_log):
    found = fk.explain(trained, test_log.table, per_row=False)
    top = {(row["first"], row["second"]) for row in found.pair_importance[:3].to_pylist()}
    assert top == set(test_log.planted_pairs)
    assert found.pairs.num_rows == 0


def test_a_deep_model_has_no_exact_split(encoder, requests):
    with pytest.raises(ValueError, match="no exact split"):
        fk.explain(fk.models.deep_fm(encoder), requests)


def test_mutual_information(trained, test_log):
    encoder, table = fk.encoder_of(trained), test_log.table
    (rows,) = RowStore(encoder, encoder.schema.read(table), None).chunks()
    found, place = pair_information(encoder, rows), encoder.layout.names.index
    cells = np.char.add(np.array(table["device"], str), np.array(table["slot"], str))
    assert found[place("device"), place("slot")] == pytest.approx(mutual_info_score(cells, table["click"]), abs=0.0015)
    assert found[place("user"), place("price")] < found[place("device"), place("slot")]


def test_plots_show_the_models_numbers(trained, test_log):
    pytest.importorskip("matplotlib")
    curves, calibration = fk.plots.learning_curves(trained), fk.plots.calibration(trained, test_log.table, bins=10)
    heat, scatter = fk.plots.pair_heatmaps(trained, test_log.table), fk.plots.auc_against_flops({"$a^$": (10, 0.7)})
    assert list(curves.axes[1].lines[0].get_ydata()) == trained.history.history["val_auc"]
    predicted, observed = calibration.axes[0].lines[1].get_data()
    assert np.mean(observed) == pytest.approx(test_log.table["click"].to_numpy().mean())
    assert np.mean(predicted) == pytest.approx(fk.predict(trained, test_log.table).mean())
    names, strongest = fk.encoder_of(trained).layout.names, heat.axes[1].images[0].get_array().argmax()
    assert tuple(names[f] for f in divmod(strongest, len(names))) in test_log.planted_pairs
    assert [label.get_text() for label in heat.axes[2].get_xticklabels()] == names
    for figure in (curves, calibration, heat, scatter):
        figure.savefig(io.BytesIO())
