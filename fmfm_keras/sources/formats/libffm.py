"""libffm's text: `label field:feature:value ...`.

Field 3 becomes the list columns `field3` and `field3_values`, and the label the column `label`.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import limits
from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.files import File

VALUES = "_values"
_MOST_THREADS = 4  # each holds a block of the file


def read(file: File, request: Request) -> Iterator[Batch]:
    threads = min(pa.cpu_count(), limits.usable_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda block: _batch(file, request, *block), file.line_blocks(), buffersize=threads)


def _batch(file: File, request: Request, block: list[str], where: Callable[[int], str]) -> Batch:
    asked = {int(found[1]) for name in request.columns if (found := re.fullmatch(r"field(\d+)", name))}
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pa.array(block)))
    rows, flat = pc.list_parent_indices(words).to_numpy(), words.flatten()
    firsts = words.offsets.to_numpy()[:-1]
    labelled = not pc.match_substring(flat[:1], ":")[0].as_py()
    if labelled:
        labels, rest = flat.take(firsts), np.delete(np.arange(len(flat)), firsts)
        rows, flat = rows[rest], flat.take(rest)
    distinct = flat.dictionary_encode()
    codes = distinct.indices.to_numpy()
    parts = pc.extract_regex(distinct.dictionary, r"^(?P<field>\d{1,9}):(?P<id>[^:]+):(?P<value>[^:]+)$")
    if parts.null_count:
        bad = int(np.argmax(parts.is_null().to_numpy(zero_copy_only=False)[codes]))
        raise DataError(f'{where(int(rows[bad]))}: "{flat[bad]}" is not of the form field:feature:value.')
    present, fields = np.unique(parts.field("field").cast(pa.int32()), return_inverse=True)
    if len(present) > limits.MAX_FIELDS:
        raise DataError(f"{file.name} has {len(present):,} fields, and the limit is {limits.MAX_FIELDS:,}.")
    fields = fields.astype(np.int16)[codes]  # which numpy sorts in linear time
    by_field = np.split(np.argsort(fields, kind="stable"), np.cumsum(np.bincount(fields)))
    entries_of = dict(zip(present.tolist(), by_field))
    columns = {"label": labels} if labelled else {}
    for field in sorted(asked.union(entries_of) if request.others else asked):
        entries = entries_of.get(field, codes[:0])
        offsets = np.cumsum(np.bincount(rows[entries] + 1, minlength=len(block) + 1), dtype=np.int32)
        for name, part in ((f"field{field}", "id"), (f"field{field}{VALUES}", "value")):
            columns[name] = pa.ListArray.from_arrays(offsets, parts.field(part).take(codes[entries]))
    wanted = request.match(list(columns), file.name)
    return Batch(pa.record_batch({name: columns[stored] for name, stored in wanted.items()}), where, ".", sparse=True)
