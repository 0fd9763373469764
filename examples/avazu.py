"""The FmFM paper's run on Avazu's Kaggle data: its preprocessing, its split, and the shrunk model."""

import argparse

from paper_run import paper_run

import fmfm_keras as fk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="the original train.gz")
paper_run(parser.parse_args().file, fk.Schema.avazu())
