"""The kernels. Each that takes a `queue` runs on several threads at once, which claim its pieces of work one by one.

Indices are unsigned, which spares LLVM the test for negative ones.
"""

from fmfm_keras.kernels.compiled.blas import ROUTINES as BLAS_ROUTINES
from fmfm_keras.kernels.compiled.dense_blocks import lay_out, update_blocks
from fmfm_keras.kernels.compiled.examples import run_examples
from fmfm_keras.kernels.compiled.gather import gather, hide_ids
from fmfm_keras.kernels.compiled.update import update_rows

__all__ = ["BLAS_ROUTINES", "gather", "hide_ids", "lay_out", "run_examples", "update_blocks", "update_rows"]
