import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import fmfm_keras as fk
from tests import shop, worker
from tests.support import python

ROWS = 30_001


@pytest.fixture
def alone(tmp_path):
    """Shards of unequal size, whose rows are told apart by their weights, and one worker's model of them."""
    frame = fk.synthetic_log(ROWS).table.to_pandas().assign(mark=1 + np.arange(ROWS) / 2**18)
    valid = fk.synthetic_log(30_000, 1).table.to_pandas().assign(mark=1)
    files = {"shard0": frame[:4000], "shard1": frame[4000:], "valid0": valid[:20_000], "valid1": valid[20_000:]}
    for name, rows in (files | {"bad": frame[:50].assign(click="maybe")}).items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    model = fk.train(tmp_path / "shard*.csv", "click", valid=tmp_path / "valid*.csv", **worker.OPTIONS)
    return worker.summary(model) | {"auc": fk.evaluate(model, tmp_path / "valid*.csv")["auc"]}


def outcomes(folder, jobs, **environment):
    done = python("-m", "tests.worker", *jobs, cwd=folder, env=environment, timeout=400, check=False)
    assert not done.stderr.count("Traceback"), done.stderr[-3000:]
    return dict(zip(jobs, map(json.loads, done.stdout.splitlines())))


def of_two_workers(folder, *jobs):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, two)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda config: outcomes(folder, jobs, TF_CONFIG=config), configs))


def assert_learns_as_one_worker(found, alone):
    assert found["times seen"] == [6] * ROWS
    assert (found["encoder"], found["counts"]) == (alone["encoder"], pytest.approx(alone["counts"]))
    assert found["auc"] == pytest.approx(alone["auc"], abs=0.002)


@pytest.mark.slow
def test_two_workers_share_the_files_and_resume_after_one_has_died(alone, tmp_path):
    tables = fk.synthetic_shop(6000)
    (tmp_path / "days").mkdir()
    for number, rows in enumerate([tables.log[:5000], tables.log[5000:]]):
        rows.to_pandas().to_parquet(tmp_path / f"days/{number}.parquet")
    first, second = of_two_workers(tmp_path, "unbroken", "bad_file", "rich", "own_model", "only_crosses", "dying")

    assert first["unbroken"].pop("files") == ["shard1.csv", "valid0.csv"]
    assert second["unbroken"].pop("files") == ["shard0.csv", "valid1.csv"]
    auc_alone = first["unbroken"].pop("auc alone")  # of one process on the very same batches
    for job in ("unbroken", "rich", "own_model", "only_crosses"):
        assert first[job] == second[job]
    assert_learns_as_one_worker(first["unbroken"], alone | {"auc": auc_alone})
    assert first["own_model"]["auc"] > 0.68
    rich = worker.summary(fk.train(fk.join(tmp_path / "days", tables.items, "item"), shop.LABELS, **worker.RICH))
    assert first["rich"]["counts"] == pytest.approx(rich["counts"])
    assert first["rich"]["history"]["val_loss"] == pytest.approx(rich["history"]["val_loss"], rel=0.02)

    crosses = fk.train(tmp_path / "shard*.csv", "click", valid=tmp_path / "valid*.csv", **worker.CROSSES).history
    assert first["only_crosses"]["history"]["val_auc"] == pytest.approx(crosses.history["val_auc"], abs=0.01)
    assert crosses.history["val_auc"][0] > 0.6

    assert first["bad_file"]["error"].startswith("WorkerError: Worker 1 has failed. DataError: bad.csv, line 2")
    assert second["bad_file"]["error"].startswith("DataError: bad.csv, line 2")
    assert "dying" not in second
    assert first["dying"]["error"].startswith("WorkerError: Another worker has stopped")
    for resumed in of_two_workers(tmp_path, "with_checkpoint"):
        assert resumed["with_checkpoint"]["weights"] == first["unbroken"]["weights"]


def test_two_devices(alone, tmp_path):
    assert_learns_as_one_worker(outcomes(tmp_path, ["unbroken"])["unbroken"], alone)


def test_an_evaluator_task_is_refused(tmp_path):
    cluster = tf.train.ClusterSpec({"worker": ["127.0.0.1:1"], "evaluator": ["127.0.0.1:2"]})

    class OfAnEvaluator(tf.distribute.OneDeviceStrategy):
        cluster_resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, task_type="evaluator")

    with pytest.raises(ValueError, match='has the type "evaluator"'):
        fk.train(fk.synthetic_log(100).table, "click", strategy=OfAnEvaluator("CPU:0"), checkpoint_dir=tmp_path)
    assert not any(tmp_path.iterdir())
