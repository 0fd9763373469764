"""One FmFM for retrieval and for ranking: its vectors go into a Faiss index, which is checked against `recommend`.

It needs `pip install faiss-cpu`.
"""

import faiss
import numpy as np

import fmfm_keras as fk

K = 10

shop = fk.synthetic_shop(30_000)
rows = fk.join(fk.join(shop.log, shop.users, on="user"), shop.items, on="item")
model = fk.train(rows, "click", ignore=["when", "past_items", "bought", "seconds"], verbose=False)

queries, items = fk.retrieval_vectors(model, shop.users, shop.items)
query_vectors, item_vectors = (np.stack(table["vector"].to_numpy()) for table in (queries, items))
exact = fk.recommend(model, shop.users, shop.items, k=K)["item"].to_numpy().reshape(-1, K)

for name in ("Flat", "HNSW32"):  # the first compares with every item, and the second walks a graph
    index = faiss.index_factory(item_vectors.shape[1], name, faiss.METRIC_INNER_PRODUCT)
    index.add(item_vectors)
    _, places = index.search(query_vectors, K)
    found = items["item"].to_numpy()[places]
    recall = np.mean([np.isin(wanted, own) for wanted, own in zip(exact, found)])
    print(f"{name}: recall@{K} against recommend {recall:.3f}")
