"""The FmFM paper's run, for criteo.py and avazu.py."""

import numpy as np
from splitting import split

import fmfm_keras as fk


def paper_run(source, schema: fk.Schema) -> None:
    """FmFM at K=16, then with a size for each field at 95% of the variance."""
    with split(source, schema) as (train, valid, test):
        model = fk.train(train, schema=schema, valid=valid, embedding_dim=16)
        for name, each in {"FmFM": model, "shrunk": fk.shrink(model, train, valid=valid)}.items():
            measures, cost = fk.evaluate(each, test), fk.cost(each)
            print(
                f"{name}: AUC {measures['auc']:.4f}, log loss {measures['log_loss']:.4f}, mean size "
                f"{np.mean(list(cost.embedding_dims.values())):.1f}, {cost.cached_flops:,} FLOPs with the cache"
            )
