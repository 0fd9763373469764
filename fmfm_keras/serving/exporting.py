"""`export`: a model as a SavedModel that takes raw values."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from fmfm_keras.features import Schema, encoder_of
from fmfm_keras.features.drift import drift_reference
from fmfm_keras.models.caching import SIDES
from fmfm_keras.models.loading import load_model
from fmfm_keras.models.wiring import check_wiring
from fmfm_keras.runtime import refuse_forked_process, require_tensorflow_backend, tf
from fmfm_keras.scoring.exports import DRIFT_FOLDER, INPUTS_FILE, SCHEMA_FILE, ExportPredictor, version_folder
from fmfm_keras.scoring.fixed import Fixed, known_values, without_fixed
from fmfm_keras.serving.checking import SampleRequests, check_export
from fmfm_keras.serving.gate import Gate
from fmfm_keras.serving.learned_rows import refuse_learned_rows
from fmfm_keras.serving.scoring import Scoring
from fmfm_keras.serving.signatures import CLASSIFY, REGRESS, safe_names, signatures_of
from fmfm_keras.serving.tables import QUANTIZATIONS
from fmfm_keras.serving.versions import check_base_folder, publish
from fmfm_keras.serving.warmup import write_warmup
from fmfm_keras.sources import Conventions, Source
from fmfm_keras.sources.conditions import rows_that_meet
from fmfm_keras.sources.tensors import raw_tensor


def export(
    model: keras.Model | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    context: Sequence[str] = (),
    fixed: Fixed | None = None,
    cache: bool | str = False,
    quantize: str | None = None,
    unless_worse_on: Source | None = None,
    group: str | None = None,
    by: str | None = None,
    sampled_rate: float = 1.0,
    allow_new_inputs: bool = False,
) -> Path:
    """Write a new numbered version for TF Serving below `path`, and return its folder.

    `serving_default` takes a `[batch]` tensor for each raw column, or `[batch, size]` for a vector. It returns
    `probability` for one binary label, and else a tensor named after each label. `classify` takes `tf.Example`s where
    all labels are binary, and `regress` for one rate or number. `assets.extra/inputs.json` gives each column's input,
    whose name differs where TensorFlow refuses the column's. Before the version appears, each signature is compared
    with the model, and a difference raises.

    Args:
        model: Built on an encoder, or its file.
        path: The model's base folder, above the numbered ones, on a local or mounted disk.
        context: The columns that all candidates of a request share. Adds the signature `rank`, which takes them
            as `[1]` and the others as `[1, N]`, and returns `[1, N]`.
        fixed: Columns to hold at one value, as in `{"position": 1}`. No signature takes them, and the gate
            measures only the rows that have those values.
        cache: Store Mv for each feature, so that no matrix product is left. True or "memory" stores the side of
            each pair that takes less memory, "flops" the one with the shorter vector.
        quantize: "int8" or "float16", for the tables.
        unless_worse_on: Turns the gate on. On this labelled data the new version must not be clearly worse than the
            newest one below `path`, or than a constant. It must also serve the requests that the newest one serves.
            The figures go into `assets.extra/gate.json`.
        group: For the gate, as in `compare`.
        by: A column of segments. The gate checks each large one too.
        sampled_rate: For the gate, as in `compare`.
        allow_new_inputs: The gate lets the new version need further inputs, or take one in another type or shape.

    Raises:
        WorseModelError: If the gate stops the new version. Its `report` has the figures. Nothing is published then.
        DataError: If the gate's rows are too few to tell, or the model has trained on them.
    """
    require_tensorflow_backend("fk.export", "save the model, then load and export it in a process that has")
    refuse_forked_process()
    if unless_worse_on is None and (group is not None or by is not None or sampled_rate != 1 or allow_new_inputs):
        raise ValueError("group, by, sampled_rate and allow_new_inputs are for the gate. Pass unless_worse_on too.")
    model = load_model(model)
    gate = None
    if unless_worse_on is not None:
        gate = Gate(rows_that_meet(unless_worse_on, fixed or {}), group, by, sampled_rate, allow_new_inputs)
        refuse_learned_rows(model, unless_worse_on)
    check_wiring(model)
    encoder = encoder_of(model)
    side = SIDES[0] if cache is True else cache or None
    if side not in (None, *SIDES) or quantize not in QUANTIZATIONS:
        raise ValueError(
            f'cache takes True, "memory" or "flops", and quantize "int8" or "float16"; got {cache!r} and {quantize!r}.'
        )
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is remote, where a version cannot appear atomically. Export locally, then copy it.")
    base = Path(path).expanduser()
    check_base_folder(base)
    constants = known_values(encoder, fixed or {})
    served = without_fixed(encoder.schema, fixed or {})
    context = _context_columns(served, [context] if isinstance(context, str) else context)
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise ValueError(f"{weight.path} holds NaN or infinity. Train again, with a lower learning_rate.")
    requests = SampleRequests.of(model, context, constants)
    tensors = {name: raw_tensor(constants[name]) for name in constants.column_names}
    scoring = Scoring(model, context, side, quantize, tensors)  # it owns variables, which a signature holds only weakly
    signatures = signatures_of(scoring, served, context)

    # A bare module stores what the signatures read, once, and nothing of Keras or the optimizer.
    module = tf.Module()
    module.weights = list({id(v): v for signature in signatures.values() for v in signature.variables}.values())
    reachable = tf.train.TrackableView(model).descendants()
    lookups = [item for item in reachable if isinstance(item, tf.saved_model.experimental.TrackableResource)]
    module.lookups = [*encoder.coder.lookup_tables, *lookups]

    def write(folder: Path) -> None:
        tf.saved_model.save(
            module, str(folder), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        updater = tf.compat.v1.saved_model.signature_def_utils.MethodNameUpdater(str(folder))
        methods = {CLASSIFY: tf.saved_model.CLASSIFY_METHOD_NAME, REGRESS: tf.saved_model.REGRESS_METHOD_NAME}
        for name in methods.keys() & signatures.keys():
            updater.replace_method_name(name, methods[name])
        updater.save()
        extra = folder / "assets.extra"
        extra.mkdir()
        write_warmup(signatures, extra / "tf_serving_warmup_requests")
        _describe(folder, served, encoder.conventions, context)
        drift_reference(encoder).save(folder / DRIFT_FOLDER)
        staged = ExportPredictor(folder)
        check_export(staged.saved_model.signatures, model, served, requests, context, quantize)
        if gate:
            gate.check(staged, version_folder(base))

    return publish(base, write)


def _describe(folder: Path, schema: Schema, conventions: Conventions, context: Sequence[str]) -> None:
    """For a client, the inputs. For `predict` and `evaluate`, how the columns of a source are read."""
    names = safe_names(schema.input_columns)
    inputs = {
        column: {"input": names[column], "dtype": dtype, "context": column in context}
        | ({"size": shape[0]} if (shape := schema.input_shapes[column]) else {})
        for column, dtype in schema.input_types.items()
    }
    reading = {"schema": schema.to_dict(), "conventions": dataclasses.asdict(conventions)}
    for name, content in {INPUTS_FILE: inputs, SCHEMA_FILE: reading}.items():
        (folder / name).write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")


def _context_columns(schema: Schema, names: Sequence[str]) -> list[str]:
    """`names`, with the columns of weights that belong to them."""
    if unknown := [name for name in names if name not in schema.input_columns]:
        raise ValueError(f"context names {unknown[0]!r}, but the model's columns are {list(schema.input_columns)}.")
    columns = [column for field in schema.fields if set(field.columns) & set(names) for column in field.columns]
    if len(columns) == len(schema.input_columns):
        raise ValueError("context names every column. Leave out those that differ from candidate to candidate.")
    return columns
