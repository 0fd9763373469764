"""The benchmarks. Each section prints tables whose figures compare within one run.

python -m benchmarks                       # all that need neither data nor peers
python -m benchmarks limit serving         # some
KERAS_BACKEND=jax python -m benchmarks backends
python -m benchmarks accuracy --data DIR   # on real data
python -m benchmarks trees --trees PYTHON --data DIR
python -m benchmarks peers large_logs --deepctr PYTHON --xlearn PYTHON --data DIR
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

SECTIONS = (
    "limit kernels builders backends shortcuts reading serving calls scaling ranking counts events workers".split()
)
SECTIONS += (
    "extensions histories recipe time_split daily accuracy trees peers large_logs movielens movielens_1m".split()
)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--data", type=Path, help="a folder with frappe, coupon, criteo, avazu, adult, bank and amazon")
parser.add_argument("--deepctr", help="the Python of an environment with deepctr and tf-keras")
parser.add_argument("--xlearn", help="the Python of an environment with xlearn")
parser.add_argument("--trees", help="the Python of an environment with catboost, lightgbm, pandas and pyarrow")
parser.add_argument("--movielens", type=Path, help="a folder with ml-100k.inter, ml-100k.user and ml-100k.item")
parser.add_argument("--movielens-1m", type=Path, help="likewise, with ml-1m.inter, ml-1m.user and ml-1m.item")
arguments = parser.parse_args()
has = {
    "accuracy": arguments.data,
    "peers": arguments.deepctr or arguments.xlearn,
    "movielens": arguments.movielens,
    "movielens_1m": arguments.movielens_1m,
    "large_logs": arguments.xlearn,
    "trees": arguments.trees and arguments.data,
}
sections = arguments.sections or [name for name in SECTIONS if has.get(name, True)]
if wrong := [name for name in sections if name not in SECTIONS or not has.get(name, True)]:
    parser.error(f"{wrong[0]} is no section, or lacks its option")
if len(sections) == 1:
    importlib.import_module(f"benchmarks.{sections[0]}").run(arguments)
else:  # each in a process of its own, so that none inherits another's memory
    options = [
        f"--{name.replace('_', '-')}={value}"
        for name in ("data", "deepctr", "xlearn", "trees", "movielens", "movielens_1m")
        if (value := getattr(arguments, name))
    ]
    for name in sections:
        subprocess.run([sys.executable, "-m", "benchmarks", name, *options], check=True)
