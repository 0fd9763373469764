from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.kinds.base import Field
from fmfm_keras.features.kinds.drift import missing_drift
from fmfm_keras.features.kinds.encoded import Encoded, EncodedColumn, Fault, Raw
from fmfm_keras.features.kinds.timestamp_ops import as_iso
from fmfm_keras.features.lookups import Lookups
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Batch
from fmfm_keras.sources.values import cells
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.timestamps import ISO, timestamps

_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_DAY_IN_THE_CALENDAR = (
    rf"(?:\d{{4}}-(?:\d\d-(?:[01]\d|2[0-8])|(?:0[13-9]|1\d)-(?:29|30)|(?:0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29).*"
)


@dataclass(frozen=True, repr=False)
class Timestamp(Field):
    """A time, as the fields `<name>_weekday` and `<name>_hour`: in UTC where it has an offset, else as written.

    Args:
        name: The column.
        format: For values that are not ISO 8601: a `strptime` format; "epoch", "epoch_ms", "epoch_us" or
            "epoch_ns"; or "spreadsheet" for a number of days, such as 45429.5. ISO 8601 is always taken too.
    """

    _: KW_ONLY
    format: str | None = None

    tells_time: ClassVar[bool] = True

    @property
    def field_names(self) -> tuple[str, ...]:
        return (f"{self.name}_weekday", f"{self.name}_hour")

    def read(self, batch: Batch) -> dict[str, pa.Array]:
        return {self.name: timestamps(Column.of(batch, self.name), self.format)}

    def read_request(self, raw: Raw, lookups: Lookups) -> Raw:
        return {self.name: as_iso(raw[self.name], self.format)}

    def vocabulary_size(self, field_name: str) -> int:
        return 1 + (7 if field_name == self.field_names[0] else 24)

    def encode(self, raw: Raw, lookups: Lookups) -> Encoded:
        """The weekday, where Monday is 1, and the hour, where midnight is 1. Both are 0 for ""."""
        text = tf.strings.strip(raw[self.name])
        is_valid = tf.strings.regex_full_match(text, ISO) & tf.strings.regex_full_match(text, _DAY_IN_THE_CALENDAR)
        message = (
            f"Column <{self.name}> takes ISO 8601, such as 2024-05-17T09:30:00Z, its own format, or an empty string."
        )
        fault = Fault(~is_valid & (text != ""), message)
        parts = tf.strings.regex_replace(tf.where(is_valid, text, "1970-01-01"), ISO, r"\1,\2,\3,0\4,0\5,\60\7,\60\8")
        year, month, day, hour, minute, offset_hours, offset_minutes = tf.io.decode_csv(parts, [[0]] * 7)
        # Days since a Wednesday, 1 March of the year 0. A year that begins in March has its leap day last.
        year -= tf.cast(month < 3, tf.int32)
        days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 1
        hours = 24 * (days + 2) + hour - offset_hours + (minute - offset_minutes) // 60
        return Encoded(tf.where(is_valid, 1 + tf.stack([hours // 24 % 7, hours % 24]), 0), faults=[fault])

    def visible_values(self, table: pa.RecordBatch) -> list[pa.Array]:
        text = table[self.name]
        return [cells.with_values(text, pc.utf8_slice_codeunits(text.dictionary, 0, len("2024-05-17T09")))]

    def sample_values(self, lookups: Lookups, random: np.random.Generator, count: int) -> dict[str, pa.Array]:
        times = np.datetime64("2024-02-26T00:00:00") + random.integers(7 * 86_400, size=count)
        zones = random.choice(["", "Z", "+05:30", "-08:00"], count)
        return {self.name: pa.array([f"{at}{zone}" if random.random() < 0.9 else "" for at, zone in zip(times, zones)])}

    def drift(self, table: pa.RecordBatch, encoded: Mapping[str, EncodedColumn], lookups: Lookups) -> str | None:
        weekday = self.field_names[0]
        vocabulary = lookups.vocabulary(weekday)
        return missing_drift(self.name, encoded[weekday].ids == 0, vocabulary.counts[0], vocabulary)
