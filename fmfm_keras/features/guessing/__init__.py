"""The kind of one column, from its name and a sample of its values."""

import re

from fmfm_keras.features.guessing.lists import guess_list
from fmfm_keras.features.guessing.numbers import guess_number, guess_time
from fmfm_keras.features.guessing.profile import Profile
from fmfm_keras.features.guessing.times import guess_date
from fmfm_keras.features.kinds import Categorical, Field


def guess(name: str, profile: Profile, is_key: bool) -> tuple[Field, str]:
    """A field for the column, and the reason for it. Raises for a column that no kind would read rightly."""
    if not len(profile.values) and profile.longest <= 1:
        return Categorical(name), "empty in the sample"
    distinct = f"{len(profile.values):,} distinct values in {profile.rows:,} sampled rows"
    usual = profile.without_odd_values()
    if profile.longest <= 1:
        if date := guess_date(name, usual):
            return date, "dates"
        if is_key:  # of a join. It may be a day that is written as a number.
            time = guess_time(name, _words_of(name), usual)
            return (time, "named as a time") if time else (Categorical(name), f"the key of a join; {distinct}")
        if number := guess_number(name, _words_of(name), usual):
            return number[0], f"{number[1]}; {distinct}"
    return guess_list(name, profile) or (Categorical(name), f"text; {distinct}")


def _words_of(name: str) -> list[str]:
    """The words that say what the column is. In clicks_per_user_id that is "clicks" alone."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    ends = [i for i, word in enumerate(words[1:-1], 1) if word in ("per", "by")]
    return words[: ends[0]] if ends else words
