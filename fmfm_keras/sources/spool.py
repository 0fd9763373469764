"""A store for parsed tables: in memory while small, then in a temporary file."""

import contextlib
import errno
import mmap
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

_MEMORY_BYTES = 48 << 20


@contextlib.contextmanager
def writing_temporary_files() -> Iterator[None]:
    """An error in writing names the temporary folder, so that the user's file is not blamed for it."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno or errno.EIO,
            f"A copy of the data could not be written to the temporary folder {tempfile.tempdir or ''} "
            f"({error}). Free some space there, or point TMPDIR to a larger disk.",
        ) from None


class Spool:
    """An append-only list of tables. Its file has no name, so it goes with the spool, or with a killed process."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._items: list[pa.RecordBatch | tuple[int, int]] = []  # a stored table is its start and its size
        self._bytes = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self[index] for index in range(len(self)))

    def append(self, table: pa.RecordBatch) -> None:
        self.lengths.append(table.num_rows)
        self._bytes += table.get_total_buffer_size()
        if self._bytes <= _MEMORY_BYTES:
            self._items.append(table)
            return
        with writing_temporary_files():
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            end = self._file.tell()
            start = self._file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)  # where a mapping may begin
            with (
                open(self._file.fileno(), "wb", closefd=False) as sink,
                pa.ipc.new_stream(sink, table.schema) as writer,
            ):
                writer.write_batch(table)
        self._items.append((start, self._file.tell() - start))

    def __getitem__(self, index: int) -> pa.RecordBatch:
        """A stored table is mapped, not read: only the rows that are used take memory."""
        item = self._items[index]
        if not isinstance(item, tuple):
            return item
        assert self._file is not None
        start, size = item
        mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()

    def copy(self, index: int, start: int, stop: int) -> pa.RecordBatch:
        """Some rows of a table, which keep no file mapped."""
        return pa.concat_batches([self[index].slice(start, stop - start)])
