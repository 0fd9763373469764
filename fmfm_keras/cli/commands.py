"""The commands. Each passes its options on to the Python call of the same name."""

import dataclasses
import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fmfm_keras as fk
from fmfm_keras.cli.base import Command
from fmfm_keras.cli.config import Config
from fmfm_keras.cli.values import KeyAndValue, has_type, literal, name_of_type
from fmfm_keras.storing import check_writable

if TYPE_CHECKING:
    import keras

type Result = Mapping[str, Any]

_model = click.argument("model", required=False, metavar="MODEL")
_source = click.argument("source", nargs=-1, metavar="SOURCE...")
_valid = click.option("--valid", multiple=True, metavar="SOURCE", help="Validation data. By default rows are held out.")
_group = click.option("--group", metavar="COLUMN", help="A column, such as the user, whose rows belong together.")
_old_label = click.option("--label", metavar="COLUMN", help="The label of an export of version 0.2.0.")
_sampled_rate = click.option(
    "--sampled-rate", type=float, help="The share of the negative rows that the data has kept."
)
_valid_sampled_rate = click.option("--valid-sampled-rate", type=float, help="The same for --valid.")
_epochs = click.option("--epochs", type=int, help="The most passes over the data.")
_checkpoint_dir = click.option("--checkpoint-dir", metavar="FOLDER", help="The same command goes on from here.")
_fixed = click.option(
    "--fixed", type=KeyAndValue(literal), multiple=True, help="A column to hold at one value: position=1."
)
_quiet = click.option("--quiet", is_flag=True, help="Show no progress.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(fk.__version__, prog_name="fmfm-keras")
def main() -> None:
    """Train, check and ship click-prediction models.

    A SOURCE is a file, a folder, a quoted pattern or a URI. Results go to stdout, and progress to stderr. The exit
    status is 1 for an error, 2 for a wrong command line, and 3 if the gate has stopped an export.
    """


@main.command(
    cls=Command,
    needs=("source", "out"),
    replaces={
        "label": ["schema"],
        "schema": ["label", "ignore", "weight", "fields"],
        "time": ["valid", "valid_sampled_rate"],
        "valid": ["time"],
        "warm_start": ["model", "options"],  # so that the config of the first run serves the later ones too
    },
)
@_source
@click.option("--label", multiple=True, metavar="COLUMN", help="The column to predict. Repeat it for several.")
@click.option("--out", metavar="FILE", help="The .keras file to write.")
@_valid
@click.option("--model", metavar="NAME", help="A builder, such as fmfm (the default) or deep_fm, or auto.")
@click.option("--option", "options", type=KeyAndValue(literal), multiple=True, help="For the builder: l2=1e-4.")
@click.option("--warm-start", metavar="FILE", help="A .keras file to go on from.")
@click.option("--schema", metavar="FILE", help="A saved schema, in place of inference.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column to leave out.")
@click.option("--weight", metavar="COLUMN", help="A column of row weights.")
@click.option("--time", metavar="COLUMN", help="The latest rows by this column validate.")
@click.option("--random-holdout", is_flag=True, hidden=True)  # accepted for older scripts: it is the default
@click.option("--memory/--no-memory", default=None, help="Add count features of ids and their pairs.")
@click.option(
    "--pretrained", type=KeyAndValue(str), multiple=True, help="A field's first vectors: item=vectors.parquet."
)
@click.option("--freeze", multiple=True, metavar="FIELD", help="A field whose pretrained vectors do not train.")
@_epochs
@click.option("--time-budget", type=float, metavar="SECONDS", help="After so long, the epochs end.")
@click.option("--batch-size", type=int, help="By default it follows from the data.")
@click.option("--learning-rate", type=float, help="By default it follows from the data.")
@click.option("--patience", type=int, help="How many validations in a row may fail to improve.")
@click.option("--monitor", metavar="NAME", help="What should improve: auc, log_loss, or a label.")
@click.option("--negative-rate", type=float, help="Train on this share of the negative rows.")
@_sampled_rate
@_valid_sampled_rate
@click.option("--max-absent", type=int, help="How many absent tokens of each field a warm start keeps.")
@_checkpoint_dir
@click.option(
    "--strategy", type=click.Choice(["devices", "workers"]), help="Use all GPUs, or the workers of TF_CONFIG."
)
@click.option("--seed", type=int, help="The same seed gives the same model.")
@_quiet
def train(config: Config, source: Sequence[str], out: str, **given: Any) -> Result:
    """Train a model, and save it."""
    from fmfm_keras.runtime import tf
    from fmfm_keras.workers import WorkerGroup

    _refuse_evaluator()
    target = _model_file(out)
    strategies = {"devices": tf.distribute.MirroredStrategy, "workers": tf.distribute.MultiWorkerMirroredStrategy}
    strategy = strategies[given.pop("strategy")]() if "strategy" in given else tf.distribute.get_strategy()
    labels, builder_options = config.labels(given.pop("label", ())), given.pop("options", {})
    if not (labels or "schema" in given or "warm_start" in given):
        raise click.UsageError("Name the column to predict, as in --label click.")
    _check_builder_options(builder_options)
    if "schema" in given:
        given["schema"] = fk.Schema.load(given["schema"])
    given.pop("random_holdout", None)
    label = labels[0] if len(labels) == 1 else labels or None
    options = _for_training(config, given) | builder_options
    model = fk.train(config.source(source), label, overrides=config.fields(), strategy=strategy, **options)
    if WorkerGroup.of(strategy).is_chief:
        model.save(target)
    return {"out": target, "model": model.name, **_figures_of_run(model), **fk.settings_of(model)}


@main.command(cls=Command, needs=("model", "source"))
@_model
@_source
@click.option("--by", metavar="COLUMN", help="Measure each segment by itself.")
@_group
@click.option("--k", type=int, help="Where the rankings within each group are cut. 10 by default.")
@_sampled_rate
@_old_label
def evaluate(config: Config, model: str, source: Sequence[str], **options: Any) -> Result:
    """Measure a model, or an export, on labelled data."""
    return fk.evaluate(model, config.source(source), **options)


@main.command(cls=Command, needs=("model", "source", "out"))
@_model
@_source
@click.option("--keep", multiple=True, metavar="COLUMN", help="A column, such as an id, to write beside the scores.")
@click.option("--out", metavar="FILE", help="The .parquet, .csv or .tsv file to write.")
@_fixed
def predict(config: Config, model: str, source: Sequence[str], out: str, **options: Any) -> Result:
    """Score the rows of a source into a file."""
    return {"out": fk.predict(model, config.source(source), to=out, **options)}


@main.command(cls=Command, needs=("new", "old", "source"))
@click.argument("new", required=False, metavar="NEW")
@click.argument("old", required=False, metavar="OLD")
@_source
@_group
@_sampled_rate
@_old_label
def compare(config: Config, new: str, old: str, source: Sequence[str], **options: Any) -> Result:
    """Compare two models or exports, with 95% intervals."""
    return fk.compare(new, old, config.source(source), **options)


@main.command(cls=Command, needs=("model", "source", "out"))
@_model
@_source
@click.option("--out", metavar="FILE", help="The .keras file to write.")
@_valid
@click.option("--variance", type=float, help="The share of each field's variance to keep. 0.95 by default.")
@click.option("--method", type=click.Choice(["project", "paper"]), help="Project and fine-tune, or train again.")
@_epochs
@_sampled_rate
@_valid_sampled_rate
@_checkpoint_dir
@_quiet
def shrink(config: Config, model: str, source: Sequence[str], out: str, **given: Any) -> Result:
    """Give each field only the embedding size that it needs."""
    _refuse_evaluator()
    target = _model_file(out)
    small = fk.shrink(model, config.source(source), **_for_training(config, given))
    small.save(target)
    return {"out": target, **_figures_of_run(small), **dataclasses.asdict(fk.cost(small))}


@main.command(cls=Command, needs=("model", "folder"))
@_model
@click.argument("folder", required=False, metavar="FOLDER")
@click.option("--unless-worse-on", multiple=True, metavar="SOURCE", help="Publish only if no worse on this data.")
@_group
@click.option("--by", metavar="COLUMN", help="The gate checks each large segment too.")
@_sampled_rate
@click.option("--allow-new-inputs", is_flag=True, help="The gate accepts inputs that the live version does not need.")
@click.option("--context", multiple=True, metavar="COLUMN", help="A column that all candidates of a request share.")
@_fixed
@click.option("--quantize", type=click.Choice(["int8", "float16"]), help="Store the tables with fewer bits.")
@click.option("--cache", type=click.Choice(["memory", "flops"]), help="Store the paper's intermediate vectors.")
def export(config: Config, model: str, folder: str, unless_worse_on: Sequence[str] = (), **options: Any) -> Result:
    """Publish a model as the next version for TF Serving."""
    from fmfm_keras.serving.gate import REPORT_FILE

    if not unless_worse_on:
        return {"version": fk.export(model, folder, **options)}
    version = fk.export(model, folder, unless_worse_on=config.source(unless_worse_on), **options)
    return {"version": version, "gate": json.loads((version / REPORT_FILE).read_bytes())}


@main.command(cls=Command, needs=("source", "user", "item", "time", "out"))
@_source
@click.option("--user", metavar="COLUMN", help="The column of the user's id.")
@click.option("--item", metavar="COLUMN", help="The column of the item's id.")
@click.option("--time", metavar="COLUMN", help="A column of timestamps or numbers.")
@click.option("--time-format", metavar="FORMAT", help="As for strptime, if the timestamps are not ISO 8601.")
@click.option("--where", type=KeyAndValue(literal), multiple=True, help="Only these rows are events: rating=[4,5].")
@click.option("--split-at", metavar="MOMENT", help="Events from this moment on go to test.parquet.")
@click.option("--split-share", type=float, help="Or the share of the events to train on.")
@click.option("--history", type=int, help="Add so many of the user's earlier items.")
@click.option("--separator", help="Between the items of a history. | by default.")
@click.option("--history-where", type=KeyAndValue(literal), multiple=True, help="Only these enter a history: liked=1.")
@click.option("--negatives", type=int, help="Add so many rows with label 0 for each event.")
@click.option("--sampling", type=click.Choice(["uniform", "popularity"]), help="How the negatives are drawn.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Another column of the log to keep.")
@click.option("--seed", type=int, help="Of the negatives.")
@click.option("--out", metavar="FOLDER", help="Where to write train.parquet, contexts.parquet and items.parquet.")
def events(config: Config, source: Sequence[str], out: str, **given: Any) -> Result:
    """Turn a log of user, item and time into training rows."""
    from fmfm_keras.scoring.writing import write_source

    def taken(*names: str) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    past = fk.Events(
        config.source(source, joined=False), **taken("user", "item", "time", "time_format", "where", "separator")
    )
    split = {name.removeprefix("split_"): value for name, value in taken("split_at", "split_share").items()}
    past, future = past.split(**split) if split else (past, None)
    drawing = taken("negatives", "sampling", "seed")
    tables = {"train": past.examples(**given, **drawing), "contexts": past.contexts(**given), "items": past.items()}
    tables |= {"test": future.examples(**given, **drawing)} if future else {}
    if not future and Path(out, "test.parquet").exists():
        raise ValueError(f"{out} holds the test.parquet of a split, whose events would now be trained on. Delete it.")
    Path(out).mkdir(parents=True, exist_ok=True)
    written = {name: write_source(table, Path(out, f"{name}.parquet"), past) for name, table in tables.items()}
    return written | {"fields": [repr(field) for field in past.examples(**given).fields]}


def _refuse_evaluator() -> None:
    """Such a task runs the workers' command, but is no part of their run. It would train alone, over their files."""
    from fmfm_keras.runtime import tf

    if tf.distribute.cluster_resolver.TFConfigClusterResolver().task_type == "evaluator":
        raise ValueError(
            'TF_CONFIG gives this task the type "evaluator", which does not train. The workers validate by themselves. '
            "Take the evaluator out of the job, or have it run fmfm-keras evaluate."
        )


def _check_builder_options(options: Mapping[str, Any]) -> None:
    """`train` reports a name that the builder does not take."""
    builders = [inspect.signature(builder).parameters for builder in fk.models.BUILDERS.values()]
    for name, value in options.items():
        if name in inspect.signature(fk.train).parameters:
            raise click.UsageError(f'"{name}" is no option of a builder. See --help for the options of train itself.')
        types = [parameters[name].annotation for parameters in builders if name in parameters]
        if types and not any(has_type(value, own) for own in types):
            raise click.UsageError(f'The option "{name}" must be {name_of_type(types[0])}, not {value!r}.')


def _figures_of_run(model: keras.Model) -> Result:
    """The measures of each epoch, and those of the one whose weights were kept, if any rows validated."""
    from fmfm_keras.features import input_layer_of

    history, record = model.history.history, input_layer_of(model).record
    figures = {"epochs": len(history.get("loss", ()))}
    if history and record and (kept := record.settings.get("kept_epoch")):
        figures["kept_epoch"] = kept
        figures |= {name: values[kept - 1] for name, values in history.items() if name.startswith("val_")}
    return figures | {"history": history}


def _model_file(out: str) -> Path:
    if not out.endswith(".keras"):
        raise click.UsageError(f"--out must end in .keras, as in --out model.keras; got {out}.")
    return check_writable(out)


def _for_training(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    valid, is_quiet = given.pop("valid", ()), given.pop("quiet", False)
    return given | {"valid": config.source(valid) if valid else None, "verbose": not is_quiet}
