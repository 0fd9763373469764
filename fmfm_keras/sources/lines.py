"""What the formats with one row a line share."""

import itertools
from collections.abc import Callable, Iterator

from fmfm_keras.sources.batch import BATCH_ROWS
from fmfm_keras.sources.files import File


def blocks(file: File) -> Iterator[tuple[list[str], Callable[[int], str]]]:
    """Blocks of the lines that are not blank, each with a function that names a line's place."""

    def place(first: int) -> Callable[[int], str]:
        def where(row: int) -> str:
            with file.open_text() as again:
                numbers = (number for number, line in enumerate(again, 1) if not line.isspace())
                return f"{file.name}, line {next(itertools.islice(numbers, first + row, None))}"

        return where

    with file.open_text() as text:
        filled = itertools.filterfalse(str.isspace, text)
        for first in itertools.count(0, BATCH_ROWS):
            if not (lines := list(itertools.islice(filled, BATCH_ROWS))):
                return
            yield lines, place(first)
