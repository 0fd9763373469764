"""`Engine`: FM, FFM and FmFM wholly in the kernels. The layers define these models, and it is tested against them."""

import contextlib
import functools
from collections.abc import Callable

import keras
import numpy as np

from fmfm_keras import layers
from fmfm_keras.core.layout import vector_key
from fmfm_keras.core.walk import walk
from fmfm_keras.kernels import compiled, threads
from fmfm_keras.kernels.dense import tables_for_kernels
from fmfm_keras.kernels.dense_layout import DenseLayout
from fmfm_keras.kernels.descriptions import Adam, Batch, Buffers, PairTerm, Shallow
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import Moments, VariableMemory, aligned_zeros, can_be_shared, with_moments
from fmfm_keras.kernels.tables import TableReads
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.structure import Structure, own_structure

_PAIR_TERMS = {
    (layers.FieldEmbedding, layers.FMInteraction): PairTerm.FM,
    (layers.FieldAwareEmbedding, layers.FFMInteraction): PairTerm.FFM,
    (layers.FieldEmbedding, layers.FieldMatrixInteraction): PairTerm.FMFM,
}
_LINE = 16  # floats in a cache line
_MATRIX_TILE = 128  # examples. BLAS copies FmFM's matrix once for each tile.
_TILE_NUMBERS = 32_000  # of another tile, which then stays in the second cache beside its slopes

_NO_LABELS = np.zeros(0, np.float32)
_NO_STEP = Adam(0.0, 0.0, 0.0, 0.0)


def engine_structure(model: keras.Model) -> Structure | None:
    """The model's parts, if its outputs are exactly those of the engine. A subclass of a layer might not."""
    found = own_structure(model)
    if found is None or (term := _PAIR_TERMS.get((type(found.embedding), type(found.pairs)))) is None:
        return None
    is_usual = (
        type(found.head) is layers.ClickProbability
        and type(found.field_linear) in (layers.FieldLinear, type(None))
        and type(found.feature_linear) in (layers.FeatureLinear, type(None))
        and (term != PairTerm.FM or found.pairs.field_pairs.are_all)
        and (term != PairTerm.FMFM or found.pairs.is_dense)
        and not found.embedding.layout.histories
        and all(layer.compute_dtype == "float32" and not layer.activity_regularizer for layer in walk(model))
        and all(map(can_be_shared, model.weights))
    )
    return found if is_usual and len(tables_for_kernels(model)) == len(walk(model, TableLayer)) else None


class Engine:
    """Scores examples. With `moments_of`, it trains too: first `gradients`, then `update`.

    It works in the memory of the model's variables, which nothing else may use until `close`.

    Args:
        parts: From `engine_structure`.
        moments_of: Gives Adam's two moments of a weight.
        masks_seed: Of the dropout masks. None for no dropout.
    """

    def __init__(
        self,
        parts: Structure,
        moments_of: Callable[[keras.Variable], Moments] | None = None,
        masks_seed: int | None = None,
    ) -> None:
        self._layout = layout = DenseLayout(parts)
        tables = [table for layer in layout.layers for table in layer.tables]
        moments = [list(map(moments_of, weights)) if moments_of else [] for weights in (tables, layout.variables)]
        self._reads = TableReads(layout.layers, moments[0], masks_seed)
        self._memory = VariableMemory(with_moments(layout.variables, moments[1]), writes=moments_of is not None)
        self._vectors = parts.embedding.layout.vectors
        term, width = _PAIR_TERMS[type(parts.embedding), type(parts.pairs)], layout.width
        dim, self._trains = parts.embedding.dims[0], moments_of is not None
        # An odd number of lines spreads a column over the cache. The margin holds zeros, and takes whole lanes.
        self._stride = _LINE * ((width + dim + 2 * _LINE) // _LINE | 1)
        partners = parts.pairs.partners() if term == PairTerm.FFM else np.zeros(0, int)
        self.description = Shallow(
            pair_term=term.value,
            dim=dim,
            width=width,
            partners=np.where(partners < 0, width + 1, partners * dim).astype(np.uint32),
            projections=layout.projections,
            dense=np.zeros(layout.size, np.float32),
            places=layout.places,
            gradient=np.zeros(layout.size if self._trains else 0, np.float32),
            keeps_inputs=layout.keeps_inputs,
            blas=compiled().BLAS_ROUTINES,
        )
        self._tile = _MATRIX_TILE if term == PairTerm.FMFM else min(max(_TILE_NUMBERS // width, 1), _MATRIX_TILE)
        self._held = contextlib.ExitStack()
        self._allocate(0)

    def _allocate(self, rows: int) -> None:
        self.close()
        kept_rows = rows if self._trains and self.description.keeps_inputs else 0
        self.buffers = Buffers(
            rows=aligned_zeros((rows, self._stride), np.float32),
            inputs=aligned_zeros((kept_rows, self._stride), np.float32),
            weighted=aligned_zeros((kept_rows, self._stride), np.float32),
            vectors=np.zeros((rows, sum(spec.vector_size for spec in self._vectors)), np.float32),
            ones=np.ones(rows, np.float32),
            logits=np.zeros(rows, np.float32),
            losses=np.zeros(rows, np.float32),
            errors=np.zeros(rows, np.float32),
        )
        columns = [self._layout.column_of(layer, spec) for layer, spec in self._reads.owners]
        self._reads.direct(np.array(self.buffers.rows.ctypes.data), self._stride, columns)

    def close(self) -> None:
        self._reads.memory.close()
        self._memory.close()
        self._held.close()

    def logits(self, items: Items) -> np.ndarray:
        self._run(items, 0, _NO_LABELS, _NO_LABELS, 0.0, slice(0, items.batch))
        return self.buffers.logits[: items.batch].copy()

    def gradients(
        self, items: Items, seed: int, labels: np.ndarray, weights: np.ndarray, kept_rate: float, own: slice
    ) -> float:
        """Leaves the gradient of the `own` examples' rows in the buffers, and returns their share of the mean loss."""
        self._run(items, seed, labels, weights, float(np.log(kept_rate)), own)
        return float(self.buffers.losses[own].sum())

    def _run(
        self, items: Items, seed: int, labels: np.ndarray, weights: np.ndarray, log_kept_rate: float, own: slice
    ) -> None:
        if items.batch > len(self.buffers.rows):
            self._allocate(items.batch)
        self._batch: Batch = self._reads.batch(items, seed)
        if not self._memory.is_open:
            tiles = -(-(own.stop - own.start) // self._tile)
            self._threads = min(threads.threads_for(self._reads.work(self._batch)), tiles)
            self._held.enter_context(threads.serial_blas)
            self._blocks = self._layout.described(self.buffers, self._memory.addresses())
            compiled().lay_out(self.description, self._blocks)
        if self._vectors:
            vectors = [items.vectors[vector_key(spec.number)] for spec in self._vectors]
            np.concatenate(vectors, axis=1, out=self.buffers.vectors[: items.batch])
        arguments = (self.description, self.buffers, self._reads.reads, self._batch, labels, weights, log_kept_rate)
        run = functools.partial(
            compiled().run_examples, *arguments, own.start, own.stop, self._tile, threads.work_queue()
        )
        if not all(threads.on_threads(self._threads, run)):
            items.require_in_range()

    def dense_gradient(self, own: slice) -> np.ndarray:
        """Of those examples, in the weights that are no tables."""
        threads.on_threads(self._threads, self._block_updates(own, _NO_STEP, np.zeros(len(self._blocks))))
        return self.description.gradient[self.description.places]

    def update(
        self, of_tables: Adam, of_others: Adam, penalty_factor: float, dense_gradient: np.ndarray | None = None
    ) -> float:
        """Steps on all weights, and returns their penalty. `dense_gradient` is for one that workers have added up."""
        examples, penalties = slice(0, self._batch.starts.shape[1] - 1), np.zeros(len(self._blocks))
        if dense_gradient is not None:
            self.description.gradient[self.description.places], examples = dense_gradient, slice(0, 0)
        blocks = self._block_updates(examples, of_others, penalties)
        return self._reads.update(self._batch, of_tables, penalty_factor, blocks) + float(penalties.sum())

    def _block_updates(self, examples: slice, adam: Adam, penalties: np.ndarray) -> Callable[[], None]:
        arguments = (
            self.description,
            self._blocks,
            examples.start,
            examples.stop,
            adam,
            penalties,
            threads.work_queue(),
        )
        return functools.partial(compiled().update_blocks, *arguments)
