"""Runs in xLearn's environment: trains its FFM on two threads. xLearn prints each epoch's time.

python run_xlearn.py PARAMETERS_AS_JSON train.ffm [valid.ffm]
"""

import json
import os
import sys

os.environ.setdefault("USER", "benchmark")  # it aborts without

import xlearn

model = xlearn.create_ffm()
model.setTrain(sys.argv[2])
if len(sys.argv) > 3:
    model.setValidate(sys.argv[3])
model.disableEarlyStop()
model.fit({"task": "binary", "nthread": 2} | json.loads(sys.argv[1]), "none")
