"""`DownSampling`: how many of the negative rows a run sees. The loss corrects for it."""

from dataclasses import dataclass

from fmfm_keras.scoring.measures import check_rates
from fmfm_keras.training.start import Start


@dataclass(frozen=True)
class DownSampling:
    """The shares of the negative rows that are kept.

    Attributes:
        by_train: `negative_rate`, the share of the source's negative rows that `train` keeps.
        in_source: The share that the source had kept already.
        in_validation: The same for the rows that validate.
    """

    by_train: float
    in_source: float
    in_validation: float

    @classmethod
    def of(
        cls, negative_rate: float, sampled: float | None, valid_sampled: float | None, has_valid: bool, start: Start
    ) -> DownSampling:
        """Raises if it is unclear whether the data was down-sampled."""
        check_rates(negative_rate=negative_rate, sampled_rate=sampled, valid_sampled_rate=valid_sampled)
        if sampled is None and (record := start.record) and record.sampled_rate != 1:
            raise ValueError(
                f"The model was trained on a file that kept {record.sampled_rate} of its negative rows. Say whether "
                f"this one does too: sampled_rate={record.sampled_rate}, or sampled_rate=1 if it is complete."
            )
        if has_valid and valid_sampled is None and sampled not in (None, 1):
            raise ValueError(
                f"Say whether valid was down-sampled too: valid_sampled_rate={sampled}, or valid_sampled_rate=1 if not."
            )
        return cls(negative_rate, sampled or 1.0, (valid_sampled if has_valid else sampled) or 1.0)

    @property
    def in_training(self) -> float:
        """Of all negative examples, the share that the model trains on."""
        return self.by_train * self.in_source
