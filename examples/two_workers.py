"""Two workers on this machine train one model. On a cluster, each machine sets TF_CONFIG and runs `work`."""

import json
import os
import socket
import subprocess
import sys

import tensorflow as tf

import fmfm_keras as fk


def work() -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()  # before any other TensorFlow op
    model = fk.train(fk.synthetic_log(30_000).table, label="click", epochs=3, strategy=strategy, verbose=False)
    measures = fk.evaluate(model, fk.synthetic_log(10_000, seed=1).table)
    print(f"worker {strategy.cluster_resolver.task_id}: AUC {measures['auc']:.4f}")


def start_workers() -> None:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (one, two)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2)]
    workers = [subprocess.Popen([sys.executable, __file__], env=os.environ | {"TF_CONFIG": c}) for c in configs]
    sys.exit(any([worker.wait() for worker in workers]))  # noqa: C419, as both must end


if __name__ == "__main__":
    work() if "TF_CONFIG" in os.environ else start_workers()
