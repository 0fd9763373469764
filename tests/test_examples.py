import contextlib
import importlib.util
import io
import re
import runpy
import shutil
import sys

import fastavro
import keras
import numpy as np
import pandas as pd
import pytest

import fmfm_keras as fk
from tests import shop
from tests.support import ROOT, job, python, randomized, serve

# As when an example is run by hand, a warning does not stop it.
pytestmark = pytest.mark.filterwarnings("ignore")


def example(name, *arguments, cwd="."):
    """What the script prints. It runs in this process, which has loaded TensorFlow and the kernels already."""
    script = str(ROOT / "examples" / f"{name}.py")
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
        patch.setattr(sys, "argv", [script, *map(str, arguments)])
        patch.syspath_prepend(ROOT / "examples")
        patch.chdir(cwd)
        runpy.run_path(script, run_name="__main__")
    return printed.getvalue()


def example_in_own_process(name, *arguments, **options):
    return python(ROOT / "examples" / f"{name}.py", *arguments, timeout=900, **options).stdout


def aucs(printed):
    return [float(auc) for auc in re.findall(r"AUC (0\.\d+)", printed)]


def test_quick_start(tmp_path):
    printed = example("quick_start", "--rows", 100_000, "--export", tmp_path)
    ours, truth = map(float, re.search(r"Test AUC (\S+); the true probabilities have (\S+)", printed).groups())
    assert 0.77 < ours < truth
    assert re.search(r"'price': [\d.]+} -> probability 0\.\d+", printed)


def test_quick_start_on_a_users_file(tmp_path):
    frame = fk.synthetic_log(5000).table.to_pandas().rename(columns={"user": "User ID", "click": "Clicked"})
    frame.to_csv(tmp_path / "mine.csv", sep=";", decimal=",")
    printed = example("quick_start", tmp_path / "mine.csv", "Clicked", "--export", tmp_path / "served")
    assert "Numeric('price')" in printed
    assert "-> probability 0." in printed


def test_own_model():
    alone, with_pairs = aucs(example("own_model"))
    assert with_pairs > max(alone, 0.85)


def test_two_outputs(tmp_path):
    click, conversion = aucs(example("two_outputs", tmp_path))
    assert min(click, conversion) > 0.68
    rows = fk.synthetic_log(500).table.to_pydict()
    clicks, conversions = serve(*(job(tmp_path / "1", rows, output=name) for name in ("click", "conversion")))
    assert conversions.mean() < 0.6 * clicks.mean()


@pytest.mark.slow
def test_builders_with_fit():
    linear, *others = aucs(example("builders_with_fit"))
    assert len(others) == 4
    assert min(others) > linear > 0.65


@pytest.mark.slow
def test_two_workers():
    first, second = aucs(example_in_own_process("two_workers"))
    assert first == second > 0.68


@pytest.mark.skipif(not importlib.util.find_spec("uv"), reason="needs uv, and a Python from 3.9 to 3.12")
@pytest.mark.slow
def test_the_rows_that_tensorflow_io_hands_over_train_as_the_avro_file_does(tmp_path):
    table, avro, records = fk.synthetic_log(30_000).table, tmp_path / "clicks.avro", tmp_path / "clicks.tfrecord"
    types = dict.fromkeys(table.column_names, "string") | {"click": "long", "price": "float"}
    fields = [{"name": name, "type": ["null", kind]} for name, kind in types.items()]
    rows = table.to_pylist()
    for row in rows[::7]:
        row["site"] = row["price"] = None
    with avro.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Impression", "fields": fields}, rows)
    python(
        "-m", "uv", "run", ROOT / "examples/tfio_to_tfrecords.py", avro, records, cwd=tmp_path, env={"PYTHONPATH": ""}
    )
    model = fk.train(records, label="click", verbose=False)
    assert fk.evaluate(model, fk.synthetic_log(10_000, seed=1).table)["auc"] > 0.68
    np.testing.assert_array_equal(fk.predict(model, records), fk.predict(model, avro))


@pytest.mark.parametrize("name", ["criteo", "avazu"])
def test_the_papers_runs_on_files_in_the_original_layout(name, tmp_path):
    random, schema = np.random.default_rng(0), getattr(fk.Schema, name)()
    frame = pd.DataFrame({column: random.integers(9, size=3000).astype(str) for column in schema.input_columns})
    frame = frame.mask(random.random(frame.shape) < 0.1)
    frame.insert(0, schema.label, (frame["C1"] < "4").astype(int))
    if name == "criteo":
        frame.to_csv(path := tmp_path / "train.txt", sep="\t", header=False, index=False)
    else:
        frame["hour"] = 14102100 + random.integers(24, size=3000)
        frame.to_csv(path := tmp_path / "train.gz", index_label="id")
    found = re.findall(r"(?:FmFM|shrunk): AUC ([\d.]+)", example(name, path))
    assert [float(auc) > 0.99 for auc in found] == [True, True]


@pytest.mark.slow
def test_compare_models(tmp_path):
    fk.synthetic_log(20_000).write_csv(tmp_path / "log.csv")
    names = ["lr", "fmfm, shrunk", "fmfm, order 3", "dcn"]
    printed = example("compare_models", "log.csv", "--label", "click", "--epochs", 3, "--models", *names, cwd=tmp_path)
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines()[2:6]]
    assert [row[0] for row in rows] == names
    assert all(float(row[1]) > float(row[2]) > 0.6 for row in rows)
    assert (tmp_path / "auc_against_flops.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_tuning(tmp_path):
    defaults, best = aucs(example("tuning", "--trials", 2, cwd=tmp_path))
    saved = fk.evaluate(keras.saving.load_model(tmp_path / "tuned.keras"), fk.synthetic_log(5_000, seed=1).table)
    assert saved["auc"] == pytest.approx(best, abs=1e-4)
    assert best >= defaults > 0.68


needs_spark = pytest.mark.skipif(
    not (importlib.util.find_spec("pyspark") and shutil.which("java")), reason="needs [spark] and Java"
)


@needs_spark
@pytest.mark.slow
def test_spark_scores_as_predict_does(tmp_path):
    model = randomized(fk.models.fmfm(shop.encoder_for(*shop.FUNNEL)), 0.1)
    model.save(tmp_path / "model.keras")
    rows = shop.joined(4000).assign(id=np.arange(4000), part=np.arange(4000) % 2)
    rows.to_parquet(tmp_path / "rows", partition_cols=["part"])
    example_in_own_process("spark", "model.keras", "rows", "scores", "id", cwd=tmp_path)
    found = pd.read_parquet(tmp_path / "scores").sort_values("id")
    assert found["id"].tolist() == rows["id"].tolist()
    for name, expected in fk.predict(model, rows).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-6)


TWO_MODELS_IN_ONE_SESSION = """
import runpy, shutil, sys
from pyspark.sql import SparkSession

scored = runpy.run_path(sys.argv[1])["scored"]
settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
    for version in ("old.keras", "new.keras"):
        shutil.copy(version, "live.keras")
        print(scored(spark.sql("select 'u0' as user"), "live.keras", []).first().probability)
"""


@needs_spark
@pytest.mark.slow
def test_spark_scores_with_the_model_that_the_file_holds_now(tmp_path):
    for name, clicks in (("old", 10), ("new", 90)):
        log = {"user": ["u0"] * 100, "click": np.arange(100) < clicks}
        fk.models.lr(fk.FieldEncoder.fit(fk.Schema([fk.Categorical("user")], "click"), log)).save(
            tmp_path / f"{name}.keras"
        )
    environment = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    done = python("-c", TWO_MODELS_IN_ONE_SESSION, ROOT / "examples/spark.py", cwd=tmp_path, env=environment)
    assert list(map(float, done.stdout.split())) == pytest.approx([0.1, 0.9], abs=1e-5)


@pytest.mark.slow
def test_recommender(tmp_path):
    printed = example("recommender", cwd=tmp_path)
    ours, popular = map(float, re.findall(r"'ndcg@10': ([\d.]+)", printed))
    assert ours > 1.1 * popular
    assert (tmp_path / "savedmodels/recommender/1/saved_model.pb").exists()


def test_retrieval(tmp_path):
    flat, graph = map(float, re.findall(r"recommend ([\d.]+)", example_in_own_process("retrieval", cwd=tmp_path)))
    assert flat > 0.995
    assert graph > 0.8
