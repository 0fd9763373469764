"""Draws the README's picture: python docs/plot_pairs.py"""

from pathlib import Path

import fmfm_keras as fk

log = fk.synthetic_log(200_000).table
model = fk.shrink(fk.train(log, label="click"), log)
fk.plots.pair_heatmaps(model, fk.synthetic_log(100_000, seed=1).table).savefig(Path(__file__).with_name("pairs.png"))
