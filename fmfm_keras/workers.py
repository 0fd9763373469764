"""`WorkerGroup`: the workers of one training run, and what they tell each other.

Every method is collective. All workers must call it, in the same order and from their main threads.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import WorkerError
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

_GROUP_KEY = 740_129  # far from those that the strategy counts up for itself
_SMALLEST_MESSAGE = 256  # bytes

# TensorFlow ties a key to one shape. All workers meet the shapes in the same order, so their keys agree.
_instance_keys: dict[tuple[object, ...], int] = {}


def local_replicas(strategy: tf.distribute.Strategy) -> list[int]:
    """The numbers of this worker's replicas. The worker that has replica 0 prints, and writes the checkpoints."""
    numbers: list[int] = []

    def note(context: tf.distribute.experimental.ValueContext) -> int:
        numbers.append(int(context.replica_id_in_sync_group))
        return 0

    strategy.experimental_distribute_values_from_function(note)
    return numbers


@dataclass(frozen=True)
class WorkerGroup:
    """This is worker `index` of `count`. A worker that is alone gets back what it gives, at no cost."""

    index: int = 0
    count: int = 1

    @classmethod
    def of(cls, strategy: tf.distribute.Strategy) -> WorkerGroup:
        # TensorFlow makes an evaluator a cluster of its own, in which it would pass for the chief.
        if strategy.cluster_resolver and strategy.cluster_resolver.task_type == "evaluator":
            raise ValueError(
                'This task has the type "evaluator" in TF_CONFIG. It would train alone, and write over the files of '
                "the workers. They validate the model themselves, so leave the evaluator out, or have it call evaluate."
            )
        replicas = local_replicas(strategy)
        return cls(replicas[0] // len(replicas), strategy.num_replicas_in_sync // len(replicas))

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def values[Value](self, value: Value) -> list[Value]:
        """Each worker's value, which JSON must be able to hold."""
        return [value] if self.count == 1 else list(map(json.loads, self._messages(json.dumps(value).encode())))

    def agrees_on(self, value: object) -> bool:
        first, *others = self.values(value)
        return all(other == first for other in others)

    def total(self, number: int) -> int:
        return sum(self.values(int(number)))

    def joined(self, array: np.ndarray) -> np.ndarray:
        """Each worker's array, one after another along the first axis."""
        if self.count == 1:
            return array
        return (
            np.frombuffer(b"".join(self._messages(array.tobytes())), array.dtype).reshape(-1, *array.shape[1:]).copy()
        )

    def summed(self, array: np.ndarray) -> np.ndarray:
        return array if self.count == 1 else self.joined(array[None]).sum(axis=0)

    def tables(self, table: pa.RecordBatch | None) -> list[pa.RecordBatch]:
        """The table of each worker that has one."""
        if self.count == 1:
            return [] if table is None else [table]
        sink = pa.BufferOutputStream()
        if table is not None:
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_batch(table)
        messages = self._messages(sink.getvalue().to_pybytes())
        return [pa.ipc.open_stream(message).read_next_batch() for message in messages if message]

    def pooled(self, tables: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """All tables of all workers, in the same order on each."""
        own = iter(tables)
        while found := self.tables(next(own, None)):
            yield from found

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """If one worker raises inside, the others raise too, where they would otherwise wait for it."""
        try:
            yield
        except Exception as error:
            if self.count > 1 and not isinstance(error, WorkerError):
                with contextlib.suppress(WorkerError):
                    self._messages(f"{type(error).__name__}: {error}".encode(), is_failure=True)
            raise
        self.values(None)

    def sum_of(self, tensor: Tensor) -> Tensor:
        """For a tensor that has the same shape on all workers."""
        return self._collective(tf.raw_ops.CollectiveReduceV2, tensor, merge_op="Add", final_op="Id")

    def rows_of(self, tensor: Tensor) -> Tensor:
        """Likewise, each worker's rows one after another."""
        return self._collective(tf.raw_ops.CollectiveGatherV2, tensor)

    def _messages(self, message: bytes, is_failure: bool = False) -> list[bytes]:
        heads = np.asarray(self.rows_of(tf.constant([[len(message), is_failure]], tf.int64)))
        room = 1 << (max(int(heads[:, 0].max()), _SMALLEST_MESSAGE) - 1).bit_length()
        bodies = np.asarray(self.rows_of(tf.constant(np.frombuffer(message.ljust(room), np.int64)[None])))
        messages = [body.view(np.uint8)[:length].tobytes() for body, length in zip(bodies, heads[:, 0])]
        for worker in np.flatnonzero(heads[:, 1]):
            raise WorkerError(f"Worker {worker} has failed. {messages[worker].decode()}")
        return messages

    def _collective(self, operation: Any, tensor: Tensor, **options: str) -> Tensor:
        # The ops of one graph run at the same time, so each needs a key of its own.
        use = (operation, tensor.dtype, *tensor.shape) if tf.executing_eagerly() else (object(),)
        key = _instance_keys.setdefault(use, _GROUP_KEY + len(_instance_keys))
        with tf.device("CPU:0"), lost_workers_named():
            return operation(
                input=tensor,
                group_size=self.count,
                group_key=_GROUP_KEY,
                instance_key=key,
                ordering_token=[],
                **options,
            )


@contextlib.contextmanager
def lost_workers_named() -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise WorkerError(
            "Another worker has stopped, or cannot be reached. Start all workers again with the same call. With a "
            "checkpoint_dir they go on from the last checkpoint."
        ) from error


ALONE = WorkerGroup()
