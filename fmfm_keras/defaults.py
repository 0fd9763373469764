"""Every default that bears on accuracy. They were chosen on validation data, as one recipe for all."""

import math
from dataclasses import dataclass

# Features
MIN_COUNT = 2
BUCKETS = 32
MOST_LEVELS = 256
LEVEL_ROWS = 10  # a value that occurs so often is learned by itself
HISTORY_LENGTH = 50
UNKNOWN_RATE = 0.005  # the share of ids that training hides, so that each field's "unknown" is learned

# Models
EMBEDDING_DIM = 16
SMALL_DIM = 8  # of a field with few ids. With 4, a new token learns too slowly, and Criteo loses 0.002 AUC.
MOST_SUMMED_DIMS = 320  # over all fields, unless all are small. The FmFM paper's shrunk model for Criteo has 301.
EXAMPLES_OF_AN_ID = 50  # with which it counts in full towards its field's size
FFM_DIM = 4
EMBEDDING_SCALE = 0.05  # the standard deviation that embeddings start with
HIDDEN_UNITS = (256, 128)
HIDDEN_DROPOUT = 0.2
EXPERTS = 4
EXPERT_UNITS = 64
TOWER_UNITS = (64,)
HASH_SIZE = 1 << 20

# Training
EPOCHS = 100
PATIENCE = 3
# The AUC is level once the rows are in order, however far off their probabilities are, so log loss counts too.
LEAST_FALL = 0.003  # a log loss this far below the lowest shows that training has not stalled
ENTROPY_WEIGHT = 0.3  # the best weights have the highest AUC minus this much of the normalized entropy
LEARNING_RATE_DECAY = 0.5  # after each validation that shows no progress
PENALTY_GROWTH = 2.0  # likewise
AVERAGE_DECAY = 0.6  # of the running average of the weights, from one validation to the next
HOLDOUT_SHARE = 0.1
MAX_HOLDOUT_ROWS = 500_000
ROWS_BETWEEN_CHECKS = 2_000_000
MOST_CHECKS = 4  # in an epoch, so that no run stops before it has seen all rows
CHECKPOINT_SECONDS = 30.0

# model="auto"
CANDIDATES = ("fmfm", "deep_fm", "opnn", "dcn")  # the simplest first
CLEAR_GAIN = 0.0003  # in AUC or log loss; a candidate that surely adds less is left out of the blend
LOSING_MARGIN = 0.01  # in AUC behind the leader; a candidate that is nearer may still help a blend
PACE_CHECKS = 3  # a candidate's pace is its mean gain over so many validations
CATCH_UP_CHECKS = 5  # and is assumed to last for so many more

# Count features
COUNT_PRIOR = 2.0  # rows at the label's mean, which smooth the rate of a rare combination
MOST_COUNTED_GROUPS = 16  # ids and pairs, for memory=True
MOST_COUNTED_TOKENS = 2_000_000  # of one run, over all columns of a field
MOST_COUNT_ENTRIES = 6_000_000  # of a field, at 20 bytes each; a combination has one for each fold that it is in

# Retraining
GATE_TOLERANCE = 0.001  # of the AUC, or as a share of the loss; on millions of rows two seeds differ clearly by less
COUNT_DECAY = 0.7  # what a day's counts weigh on the next day
MAX_ABSENT = 1_000_000
UNVALIDATED_EPOCHS = 2  # where too few rows are new to the model to validate on
WARM_PENALTY = 0.1  # of the tables' l2, in a warm start on rows that are all new

# Shrinking
FINE_TUNE_EPOCHS = 5
FINE_TUNE_RATE = 0.3  # of the learning rate


@dataclass(frozen=True)
class Recipe:
    """The defaults that follow from the training data."""

    rows: float
    fields: int
    click_rate: float
    numbers_per_example: int = 1  # in the tensors that the model makes from its tables
    dropout: float = 0.1
    workers: int = 1
    has_field_sizes: bool = True
    trials_per_row: float = 1.0  # the impressions behind a rate

    @property
    def trials(self) -> float:
        return self.rows * self.trials_per_row

    @property
    def evidence(self) -> float:
        """From 0 to 1: how well the rows of the rarer class can pin down FmFM's matrices, at their full size."""
        rarer = self.trials * min(self.click_rate, 1 - self.click_rate)
        weights = max(math.comb(self.fields, 2), 1) * EMBEDDING_DIM**2
        return min(max(math.sqrt(rarer / weights), 0.05), 1)

    @property
    def pair_gain(self) -> float:
        """What M starts as, in multiples of I. With little evidence, a model starts close to logistic regression."""
        return 0.5 * self.evidence

    @property
    def least_l2(self) -> float:
        """For large data. It is near the FmFM paper's, and falls with the variance of the label."""
        return 5e-6 * 4 * self.click_rate * (1 - self.click_rate)

    @property
    def l2(self) -> float:
        """A normal prior of variance 0.05 on each number of an embedding."""
        return max(10 / self.trials, self.least_l2)

    def l2_for(self, interaction: str) -> float:
        """Where no weights scale the pairs, the embeddings carry the whole effect, and need a wider prior."""
        return self.l2 * {"fm": 0.5, "ffm": 0.25}.get(interaction, 1)

    @property
    def linear_l2(self) -> float:
        return 2 / self.trials

    @property
    def matrix_l2(self) -> float:
        """Without it, embeddings escape their penalty by shrinking while the matrices grow.

        Its gradient takes two more copies of the matrices, which is too much memory for very many fields.
        """
        return max(0.5 / self.trials, self.least_l2) if self.fields <= 100 else 0.0

    @property
    def cross_l2(self) -> float:
        return 1e-3 / self.evidence**3

    @property
    def _batch_alone(self) -> int:
        """About a hundred steps an epoch, until a larger batch is no faster or its tensors pass 32 MB."""
        power = min(round(math.log2(self.rows / 100)), int(math.log2(8e6 / self.numbers_per_example)))
        return 2 ** min(max(power, 6), 11)

    @property
    def batch_size(self) -> int:
        """Each further worker takes as many rows again, so that exchanges stay rare, down to 30 steps an epoch."""
        return self._batch_alone * max(min(self.workers, int(self.rows / (30 * self._batch_alone))), 1)

    @property
    def learning_rate(self) -> float:
        """Lower where a step is noisier (many fields, small batches), and where an epoch has many steps.

        It grows with the root of the workers' larger batch, as is usual for Adam, but at most threefold.
        """
        by_noise = math.sqrt(min(10 / self.fields, 1)) * (self._batch_alone / 2048) ** 0.25
        alone = 0.012 * by_noise * min(150 * self._batch_alone / self.rows, 1) ** (1 / 3)
        return alone * min(math.sqrt(self.batch_size / self._batch_alone), 3)
