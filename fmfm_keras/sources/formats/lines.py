"""What the formats with one row a line share."""

import functools
import itertools
from collections.abc import Callable, Iterator

from fmfm_keras.sources.batch import BATCH_BYTES, BATCH_ROWS
from fmfm_keras.sources.files import File


def blocks(file: File) -> Iterator[tuple[list[str], Callable[[int], str]]]:
    """Blocks of the lines that are not blank, each with a function that names a line's place."""
    first = 0
    with file.open_text() as text:
        while lines := text.readlines(BATCH_BYTES // 2):
            for block in itertools.batched(itertools.filterfalse(str.isspace, lines), BATCH_ROWS):
                yield list(block), functools.partial(_place, file, first)
                first += len(block)


def _place(file: File, first: int, row: int) -> str:
    with file.open_text() as text:
        numbers = (number for number, line in enumerate(text, 1) if not line.isspace())
        # The default is for a file that has been cut since.
        return f"{file.name}, line {next(itertools.islice(numbers, first + row, None), first + row + 1)}"
