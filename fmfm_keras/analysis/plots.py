"""Plots, with the `[plot]` extra. Each returns a matplotlib `Figure`: call `.savefig(path)` on it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.analysis.explaining import Explanation, explain
from fmfm_keras.analysis.information import pair_information
from fmfm_keras.data.store import RowStore
from fmfm_keras.features import encoder_of
from fmfm_keras.models.cost import cost
from fmfm_keras.scoring.evaluating import labelled_predictor, score_source
from fmfm_keras.scoring.predictors import AnyModel
from fmfm_keras.sources import Source, Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["auc_against_flops", "calibration", "importance", "learning_curves", "pair_heatmaps"]

_INFORMATION_ROWS = 100_000
_INCHES_A_FIELD = 0.15


def _figure(width: float, height: float, panels: int = 1) -> tuple[Figure, list[Axes]]:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("Plots need matplotlib. Install it, or this package with its [plot] extra.") from None
    figure = Figure((width * panels, height), layout="compressed")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def learning_curves(model: keras.Model) -> Figure:
    """The loss and the AUC of each epoch, from the history that `train` or `fit` left on the model."""
    history = getattr(getattr(model, "history", None), "history", None)
    if not history:
        raise ValueError("The model has no history, which a file does not keep. Plot it right after training.")
    figure, panels = _figure(4.5, 3.5, 2)
    for axes, ending, title in zip(
        panels, ("loss", ("auc", "r2")), ("Loss (in training, with the penalty)", "AUC, or R² for a number")
    ):
        for name, values in history.items():
            if name.endswith(ending) and not name.endswith("log_loss"):
                axes.plot(np.arange(1, len(values) + 1), values, marker=".", label=name.replace("$", r"\$"))
                axes.legend()
        axes.set(title=title, xlabel="epoch")
        axes.locator_params(axis="x", integer=True)
    return figure


def calibration(model: AnyModel, source: Source, bins: int = 20, *, sampled_rate: float = 1.0) -> Figure:
    """The observed against the predicted mean, in bins of equal size. `sampled_rate` is as in `evaluate`."""
    scored, _ = score_source(labelled_predictor(model, None, sampled_rate), source)
    figure, panels = _figure(4.5, 4.5, len(scored.labels))
    for axes, name in zip(panels, scored.labels):
        labels, predicted, weights = scored.known(name, sampled_rate)
        parts = [rows for rows in np.array_split(np.argsort(predicted), bins) if weights[rows].sum()]
        x, y = ([np.average(values[rows], weights=weights[rows]) for rows in parts] for values in (predicted, labels))
        axes.axline((0, 0), slope=1, color="0.7", linewidth=1)
        axes.plot(x, y, marker="o")
        axes.set(xlabel="predicted", ylabel="observed")
        axes.set_title(f"Calibration of {name}", parse_math=False)
    return figure


def pair_heatmaps(model: keras.Model, source: Source) -> Figure:
    """The FmFM paper's three maps of the field pairs, for a labelled source and the first label.

    They are the mutual information with the label, the learned strength (`explain`'s importance), and the cross
    dimension min(d_f, d_g), which is what the pair costs.
    """
    encoder = encoder_of(model)
    names, rows = encoder.layout.names, Stored(encoder.read(source), source)
    strength = np.zeros((len(names), len(names)))
    found = explain(model, rows, per_row=False)
    explanation = found if isinstance(found, Explanation) else found[encoder.schema.labels[0]]
    for pair in explanation.pair_importance.to_pylist():
        f, g = names.index(pair["first"]), names.index(pair["second"])
        strength[f, g] = strength[g, f] = pair["importance"]
    dims = list(cost(model).embedding_dims.values()) or [1] * len(names)
    sample = next(RowStore(encoder, rows, seed=0).batches(_INFORMATION_ROWS))
    maps = {
        "Mutual information with the label": pair_information(encoder, sample),
        "Learned pair strength": strength,
        "Cross dimension": np.minimum.outer(dims, dims) * (strength > 0),
    }
    side = 1.6 + max(2.0, _INCHES_A_FIELD * len(names))
    figure, panels = _figure(side + 0.6, side + 0.4, len(maps))
    labels = list(map(_shortened, names))
    for axes, (title, values) in zip(panels, maps.items()):
        image = axes.imshow(np.ma.masked_where(np.eye(len(names), dtype=bool), values), vmin=0, cmap="viridis")
        axes.set_xticks(range(len(names)), labels, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), labels, fontsize=8, parse_math=False)
        axes.set_title(title)
        figure.colorbar(image, shrink=0.7)
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}"


def importance(table: pa.Table, most: int = 30) -> Figure:
    """A bar with its interval for each of the `most` important fields in the table that `fk.importance` gives."""
    shown = table.slice(0, most).to_pydict()
    places, rises = np.arange(len(shown["field"])), np.array(shown["importance"])
    figure, (axes,) = _figure(6, 1.2 + 0.25 * len(places))
    axes.barh(places, rises, xerr=np.array(shown["high"]) - rises)
    axes.set_yticks(places, list(map(_shortened, shown["field"])), parse_math=False)
    axes.invert_yaxis()
    axes.set(xlabel=f"rise in {'log loss' if 'auc_drop' in shown else 'RMSE'} when the field is shuffled")
    return figure


def auc_against_flops(models: Mapping[str, Sequence[float]]) -> Figure:
    """The paper's plot, from each model's name to its `(flops, auc)`."""
    figure, (axes,) = _figure(8, 5)
    markers = "os^Dv<>pPX*h"
    for i, (name, (flops, auc)) in enumerate(models.items()):
        axes.plot(flops, auc, markers[i % len(markers)], label=name.replace("$", r"\$"))
    axes.set(xscale="log", xlabel="FLOPs a prediction", ylabel="test AUC")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize=9)
    return figure
