"""Cost, shrinking and pruning."""

import keras
import numpy as np
import pyarrow.compute as pc
import pytest
import tensorflow as tf
from sklearn.decomposition import PCA

import fmfm_keras as fk
from fmfm_keras.compress.pca import principal_bases
from fmfm_keras.embedding import tables
from tests.support import every_kind, job, randomized, serve, sweep

N, M, K, P = 39, 39 * 3, 16, 741


@pytest.fixture(scope="module")
def wide():
    columns = {f"c{f}": ["a", "b"] * 2 for f in range(N)}
    return fk.FieldEncoder.fit(fk.Schema(list(map(fk.Categorical, columns)), "y"), columns | {"y": [0, 1] * 2})


@pytest.mark.parametrize(
    ("name", "parameters", "flops", "cached"),
    [
        ("lr", M, 2 * N, None),
        ("fm", M + M * K, 2 * N + (3 * N + 2) * K, 24_531),
        ("fwfm", N * K + M * K + P, 25_272, 24_531),
        ("fvfm", N * K + M * K + P * K, 25_272, 24_531),
        ("fmfm", N * K + M * K + P * K * K, 403_923, 24_531),
        ("ffm", M + M * (N - 1) * K, 24_531, None),
    ],
)
def test_cost_gives_the_papers_figures(name, parameters, flops, cached, wide):
    model = fk.models.lr(wide) if name == "lr" else fk.models.BUILDERS[name](wide, K)
    cost = fk.cost(model)
    assert model.count_params() == cost.parameters == cost.bytes / 4 == 1 + parameters
    assert (cost.flops, cost.cached_flops) == (flops, cached)
    assert cost.embedding_dims == ({} if name == "lr" else dict.fromkeys(wide.layout.names, K))


@pytest.mark.parametrize("variance", [0.7, 0.95])
def test_pca_matches_scikit_learn_on_repeated_rows(variance, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 64)
    random = np.random.default_rng(0)
    layer, counts = fk.layers.FieldEmbedding([300], 12), random.zipf(2, 300)
    layer.build()
    rows = (3 + random.normal(size=(300, 12)) * 0.75 ** np.arange(12)).astype(np.float32)
    layer.tables.set_rows([rows])
    for weights, repeated in (((counts,), np.repeat(rows, counts, axis=0)), (None, rows)):
        (basis,), pca = principal_bases(layer, weights, variance), PCA(variance).fit(repeated.astype(float))
        np.testing.assert_allclose(np.abs(pca.components_ @ basis.axes), np.eye(pca.n_components_), atol=1e-5)
        np.testing.assert_allclose(basis.mean, pca.mean_, atol=1e-6)


@pytest.mark.parametrize("name", ["fm", "fwfm", "fmfm"])
def test_the_projection_is_exact_where_the_embeddings_have_low_rank(name, encoder, requests):
    model, random = randomized(fk.models.BUILDERS[name](encoder, 8)), np.random.default_rng(1)
    embedding = model.get_layer("embedding")
    flat = [random.normal(0, 0.3, (len(rows), 2)) @ random.normal(size=(2, 8)) for rows in embedding.tables.get_rows()]
    embedding.tables.set_rows([rows + random.normal(0, 0.3, 8) for rows in flat])
    small = fk.shrink(model, every_kind(400), variance=0.999999, epochs=0, verbose=False)
    dims = fk.cost(small).embedding_dims
    assert {name for name, dim in dims.items() if dim != 2} == {"item", "history", "tags", "score"}  # not centred
    np.testing.assert_allclose(fk.predict(small, requests), fk.predict(model, requests), atol=2e-5)


@pytest.mark.parametrize("method", ["project", "paper"])
def test_a_shrunk_model_is_smaller_and_as_good(method, trained, log, test_log):
    before = trained.get_weights()
    small = fk.shrink(trained, log.table, method=method, verbose=False)
    assert fk.cost(small).flops < 0.6 * fk.cost(trained).flops
    loss = fk.evaluate(trained, test_log.table)["auc"] - fk.evaluate(small, test_log.table)["auc"]
    assert loss < (0.003 if method == "project" else 0.01)
    np.testing.assert_equal(trained.get_weights(), before)


def test_the_sweep(trained, log, test_log):
    table = fk.shrink_sweep(
        trained, log.table[:3000], valid=test_log.table, variances=(0.95, 0.8), epochs=1
    ).to_pydict()
    assert table["variance"] == [1, 0.95, 0.8]
    assert table["mean_dim"][0] == np.mean(trained.get_layer("embedding").dims)
    assert table["mean_dim"][0] > table["mean_dim"][1] > table["mean_dim"][2]
    assert table["auc"][0] == fk.evaluate(trained, test_log.table)["auc"]


def test_what_shrink_refuses(encoder):
    with pytest.raises(ValueError, match=r'quadratic form.*"deep_fm" is not'):
        fk.shrink(fk.models.deep_fm(encoder), {})
    with pytest.raises(ValueError, match=r"such as 0\.95"):
        fk.shrink(fk.models.fmfm(encoder), {}, variance=95)


@pytest.mark.parametrize("name", sweep(["deep_light", "fwfm", "fmfm"], quick=["deep_light"]))
def test_pruning_reaches_its_sparsity_and_leaves_the_export(name, log, test_log, tmp_path):
    callbacks = [] if name == "deep_light" else [fk.callbacks.Prune()]
    model = fk.train(log.table, "click", model=name, callbacks=callbacks, epochs=8, verbose=False)
    kept = [pair for pair, matrix in model.get_layer("pairs").matrices().items() if matrix.any()]
    assert len(kept) == 2  # of 28
    if name == "deep_light":
        kernels = [weights for weights in model.get_layer("deep").get_weights() if weights.ndim == 2]
        assert 0.8 <= np.mean(np.concatenate([kernel.ravel() for kernel in kernels]) == 0) < 0.82
    folder, rows = fk.export(model, tmp_path), test_log.table[:200]
    stored = tf.train.list_variables(str(folder / "variables/variables"))
    assert sum(np.prod(shape) for key, shape in stored if key.startswith("weights")) == fk.cost(model).parameters
    assert fk.cost(model).parameters < model.count_params()
    np.testing.assert_allclose(serve(job(folder, rows.to_pydict()))[0], fk.predict(model, rows), atol=1e-5)
    assert fk.evaluate(model, test_log.table)["auc"] > 0.7


def test_pruning_works_in_fit(encoder):
    model = fk.models.fvfm(encoder)
    model.compile(keras.optimizers.Adam(), "binary_crossentropy")
    model.fit(fk.dataset(every_kind(400), encoder, 20), epochs=2, callbacks=[fk.callbacks.Prune(0.6)], verbose=0)
    assert np.mean(model.get_layer("pairs").kernel.numpy() == 0) == 0.6


def test_lists_beside_single_fields_are_fine_tuned(log):
    table = log.table[:3000].append_column("seen", pc.binary_join_element_wise(log.table["ad"][:3000], "ad_1", "|"))
    model = fk.train(table, "click", overrides=[fk.MultiValued("seen")], epochs=1, verbose=False)
    small = fk.shrink(model, table, variance=0.9, epochs=1, verbose=False)
    assert len(set(fk.cost(small).embedding_dims.values())) > 1
    assert np.corrcoef(fk.predict(model, table), fk.predict(small, table))[0, 1] > 0.8
