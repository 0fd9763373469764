"""What one batch cannot tell about how its source is written."""

from dataclasses import dataclass, field, replace

from fmfm_keras.workers import WorkerGroup

READING_VERSION = 2


@dataclass
class Findings:
    """What the batches of one source have shown so far. They all share one of these.

    Attributes:
        decimal_marks: "." or ",", by column.
        semicolon_marks: The same for files with semicolons between their cells, which may have marks of their own.
        declared_marks: The same for files with `decimal=`, which holds for no other file.
        currencies: The currency sign, by column.
        width: The number of columns in a file whose columns have no names.
        has_several_files: Whether the source has several parts, which may be written in different ways.
    """

    decimal_marks: dict[str, str] = field(default_factory=dict)
    semicolon_marks: dict[str, str] = field(default_factory=dict)
    declared_marks: dict[str, str] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)
    width: int | None = None
    has_several_files: bool = False


@dataclass(frozen=True)
class Conventions:
    """How a model's training data was written and read. The model reads all later data in the same way.

    Attributes:
        version: Of the rules for text. Version 1 takes lists in brackets, the zeros of a decimal type and
            the two Unicode forms as they are written, and the vocabularies of its models hold them so.
        decimal_commas: The columns whose numbers had a decimal comma, outside files with semicolons.
            None before any training data was read.
        width: The number of columns, where those had no names.
    """

    version: int = READING_VERSION
    decimal_commas: tuple[str, ...] | None = None
    width: int | None = None

    @property
    def takes_text_as_written(self) -> bool:
        return self.version == 1

    def learned_from(self, findings: Findings) -> Conventions:
        marks = dict.fromkeys(self.decimal_commas or (), ",") | findings.declared_marks | findings.decimal_marks
        commas = tuple(sorted(name for name, mark in marks.items() if mark == ","))
        return replace(self, decimal_commas=commas, width=findings.width or self.width)

    def pooled(self, workers: WorkerGroup) -> Conventions:
        """With what the other workers have learned from their files."""
        commas = {name for own in workers.values(self.decimal_commas) for name in own or ()}
        return replace(
            self, decimal_commas=tuple(sorted(commas)), width=next(filter(None, workers.values(self.width)), None)
        )
