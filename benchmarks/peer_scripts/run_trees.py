"""Runs in an environment with CatBoost, LightGBM, pandas, pyarrow and scikit-learn.

python run_trees.py catboost|lightgbm SEED LABEL train.parquet valid.parquet test.parquet

Columns that are no floats are categories. It prints the test AUC and the CPU seconds of the training. For a label of
floats that are not 0 and 1, LightGBM fits a regression, and it prints the RMSE.
"""

import sys
import time

import catboost
import lightgbm
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

library, seed, label, *paths = sys.argv[1:]
train, valid, test = frames = [pd.read_parquet(path) for path in paths]
y_train, y_valid, y_test = (frame.pop(label) for frame in frames)
categories = list(train.select_dtypes(exclude="floating"))
for name in categories:
    known = train[name].astype(str).unique()
    for frame in frames:
        frame[name] = frame[name].astype(str)
        if library == "lightgbm":
            frame[name] = frame[name].astype("category").cat.set_categories(known)
is_number = y_train.nunique() > 2
start = time.process_time()
if library == "catboost":
    model = catboost.CatBoostClassifier(random_seed=int(seed), verbose=False, allow_writing_files=False)
    model.fit(train, y_train, cat_features=categories, eval_set=(valid, y_valid), early_stopping_rounds=100)
else:
    kind = lightgbm.LGBMRegressor if is_number else lightgbm.LGBMClassifier
    model = kind(learning_rate=0.05, n_estimators=5000, random_state=int(seed), verbose=-1)
    model.fit(train, y_train, eval_X=valid, eval_y=y_valid, callbacks=[lightgbm.early_stopping(100, verbose=False)])
seconds = time.process_time() - start
if is_number:
    print(root_mean_squared_error(y_test, model.predict(test)), seconds)
else:
    print(roc_auc_score(y_test, model.predict_proba(test)[:, 1]), seconds)
