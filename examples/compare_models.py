"""The FmFM paper's comparison on any file: a table of all models, and a plot of AUC against FLOPs.

python examples/compare_models.py clicks.csv --label click
python examples/compare_models.py train.txt --preset criteo
"""

import argparse
import contextlib
import importlib.util
import itertools
import timeit

import tensorflow as tf
from splitting import split

import fmfm_keras as fk

VARIANTS = {"fmfm, tanh": {"activation": "tanh"}, "fmfm, order 3": {"order": 3}}
SHRUNK = "fmfm, shrunk"
MODELS = [*fk.models.BUILDERS, SHRUNK, *VARIANTS]


def microseconds_a_row(model, source) -> float:
    """For a batch of ids, so that reading and encoding, which all models share, are left out."""
    (features,) = itertools.islice(fk.dataset(source, fk.encoder_of(model), 2048, labelled=False), 1)
    score = tf.function(model, autograph=False).get_concrete_function(features)
    rows = len(score(features))
    return 1e6 * min(timeit.repeat(lambda: score(features), number=1, repeat=15)) / rows


def compare(names, schema, train, valid, test, **options) -> dict[str, tuple[int, float]]:
    print("| Model | Train AUC | Test AUC | Test log loss | Parameters | FLOPs | µs a row |\n" + "| --- " * 7 + "|")
    points, fmfm = {}, None
    for name in names:
        if name in ("fmfm", SHRUNK):
            fmfm = fmfm or fk.train(train, schema=schema, valid=valid, **options)
            model = fk.shrink(fmfm, train, valid=valid, verbose=False, seed=options["seed"]) if name == SHRUNK else fmfm
        else:
            model = fk.train(train, schema=schema, valid=valid, **VARIANTS.get(name, {"model": name}), **options)
        seen, measures, cost = fk.evaluate(model, train), fk.evaluate(model, test), fk.cost(model)
        print(
            f"| {name} | {seen['auc']:.4f} | {measures['auc']:.4f} | {measures['log_loss']:.4f} "
            f"| {cost.parameters:,} | {cost.flops:,} | {microseconds_a_row(model, test):.2f} |",
            flush=True,
        )
        points[name] = (cost.flops, measures["auc"])
        if name == SHRUNK:
            points[f"{name} and cached"] = (cost.cached_flops, measures["auc"])
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", help="split 80/10/10, unless --valid and --test are given")
    meaning = parser.add_mutually_exclusive_group(required=True)
    meaning.add_argument("--label")
    meaning.add_argument("--preset", choices=["criteo", "avazu"])
    parser.add_argument("--valid")
    parser.add_argument("--test")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL", help=" | ".join(MODELS))
    parser.add_argument("--epochs", type=int, default=100, help="at most")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="auc_against_flops.png")
    arguments = parser.parse_args()
    if bool(arguments.valid) != bool(arguments.test):
        parser.error("give both --valid and --test, or neither")
    schema = (
        getattr(fk.Schema, arguments.preset)() if arguments.preset else fk.Schema.infer(arguments.file, arguments.label)
    )
    given = contextlib.nullcontext([arguments.file, arguments.valid, arguments.test])
    with given if arguments.test else split(arguments.file, schema) as sources:
        points = compare(
            arguments.models,
            schema,
            *sources,
            epochs=arguments.epochs,
            seed=arguments.seed,
            verbose=False,
        )
    if importlib.util.find_spec("matplotlib"):
        fk.plots.auc_against_flops(points).savefig(arguments.plot)
        print(f"\nThe plot is in {arguments.plot}")
    else:
        print("\nInstall the [plot] extra for the plot of AUC against FLOPs.")


if __name__ == "__main__":
    main()
