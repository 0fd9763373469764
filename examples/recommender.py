"""From a raw log of events to a measured top 10 and an export.

python examples/recommender.py                       # on a made-up shop
python examples/recommender.py views.csv user film when
"""

import sys
from pprint import pprint

import fmfm_keras as fk

if len(sys.argv) > 1:
    path, user, item, time = sys.argv[1:]
    events = fk.Events(path, user=user, item=item, time=time)
else:
    events = fk.Events(fk.synthetic_shop(150_000).log, user="user", item="item", time="when", where={"click": 1})

past, future = events.split(share=0.9)
model = fk.train(past.examples(history=50, negatives=4), "label")
top = fk.recommend(model, past.contexts(history=50), past.items(), k=10, exclude=past)
pprint(future.evaluate(top))

context = [name for name in fk.encoder_of(model).schema.input_columns if name != events.item]
print("Exported to", fk.export(model, "savedmodels/recommender", context=context))
