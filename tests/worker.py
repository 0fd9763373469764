"""One worker of a workers, for test_distributed.py. It runs the jobs that its arguments name, and prints JSON."""

import json
import os
import signal
import sys
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import fmfm_keras as fk
from fmfm_keras.sources import reader
from fmfm_keras.training.identity import digest_of_weights
from fmfm_keras.training.steps.base import Stepper
from fmfm_keras.workers import WorkerGroup
from tests import shop

OPTIONS = {"weight": "mark", "epochs": 6, "embedding_dim": 32, "verbose": False}
OPTIONS["dropout"] = 0  # its draws differ between the runs, and move the AUC more than the number of workers may
CROSSES = {"model": "poly2", "linear": None, "hash_size": 1 << 16, "ignore": "mark", "epochs": 1, "verbose": False}
CROSSES["batch_size"] = 1024
RICH = {
    "overrides": [fk.History("past_items", of="item")],
    "time": "when",
    "model": "mmoe",
    "epochs": 2,
    "verbose": False,
}


def watching(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def summary(model):
    encoder = fk.encoder_of(model)
    counts = [float(vocabulary.counts.sum()) for vocabulary in encoder.vocabularies.values()]
    return {
        "weights": digest_of_weights(model),
        "encoder": encoder.digest,
        "counts": counts,
        "history": model.history.history,
    }


def unbroken(strategy):
    with watching(reader, "read_file") as reads, watching(Stepper, "_filled") as batches:
        model = fk.train("shard*.csv", "click", valid="valid*.csv", strategy=strategy, **OPTIONS)
    files = {call.args[0].info.base_name for call in reads.call_args_list}
    marks = np.concatenate([call.args[1]["weight"] for call in batches.call_args_list])
    found = {"files": sorted(files), "times seen": np.unique(marks, return_counts=True)[1].tolist()}
    found |= {"auc": fk.evaluate(model, "valid*.csv")["auc"]}
    if (workers := WorkerGroup.of(strategy)).count > 1 and workers.is_chief:
        found["auc alone"] = auc_alone_on([call.args[1] for call in batches.call_args_list], fk.settings_of(model))
    return summary(model) | found


def auc_alone_on(batches, settings):
    """Workers shuffle in another way than one process, which moves the AUC as another seed does."""
    filled, given = Stepper._filled, iter(batches)
    same = {name: settings[name] for name in ("batch_size", "learning_rate")}
    with mock.patch.object(Stepper, "_filled", lambda stepper, _: filled(stepper, next(given))):
        model = fk.train("shard*.csv", "click", valid="valid*.csv", **OPTIONS, **same)
    return fk.evaluate(model, "valid*.csv")["auc"]


def with_checkpoint(strategy, callbacks=()):
    options = {"checkpoint_dir": "run", "callbacks": callbacks, **OPTIONS}
    return summary(fk.train("shard*.csv", "click", valid="valid*.csv", strategy=strategy, **options))


def dying(strategy):
    def die(epoch, logs):
        if epoch == 2 and not WorkerGroup.of(strategy).is_chief:
            os.kill(os.getpid(), signal.SIGKILL)

    return with_checkpoint(strategy, [keras.callbacks.LambdaCallback(on_epoch_end=die)])


def own_model(strategy):
    encoder = fk.FieldEncoder.fit(fk.Schema.infer("shard*.csv", "click", ignore=["mark"]), "shard*.csv")
    with strategy.scope():
        model = fk.train("shard*.csv", model=fk.models.fmfm(encoder, 4), strategy=strategy, epochs=4, verbose=False)
    return summary(model) | {"auc": fk.evaluate(model, "valid*.csv")["auc"]}


def rich(strategy):
    """One worker's file has all the latest rows."""
    items = fk.synthetic_shop(1).items
    model = fk.train(fk.join("days", items, "item"), shop.LABELS, strategy=strategy, **RICH)
    table = fk.join(fk.synthetic_shop(3000, 1).log, items, "item")
    later = fk.train(table, warm_start=model, strategy=strategy, epochs=1, verbose=False)
    return summary(model) | {"later": summary(later)}


def only_crosses(strategy):
    """A model with no table for the kernels."""
    return summary(fk.train("shard*.csv", "click", valid="valid*.csv", strategy=strategy, **CROSSES))


def bad_file(strategy):
    return summary(fk.train(["shard1.csv", "bad.csv"], "click", strategy=strategy, **OPTIONS))


def outcome(job, strategy):
    try:
        return globals()[job](strategy)
    except (fk.DataError, fk.WorkerError) as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    if "TF_CONFIG" in os.environ:
        chosen = tf.distribute.MultiWorkerMirroredStrategy()
    else:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        chosen = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for job in sys.argv[1:]:
        print(json.dumps(outcome(job, chosen)), flush=True)
