"""The schema of a warm start that adds or drops fields. The fields that stay keep their places."""

from collections.abc import Collection, Sequence

from fmfm_keras.features.kinds import Field
from fmfm_keras.features.kinds.dropped import Dropped
from fmfm_keras.features.schema import Schema
from fmfm_keras.sources.batch import fold


def with_changes(old: Schema, declared: Sequence[Field], ignored: Collection[str]) -> Schema:
    """With the `declared` fields that it lacks, and without the `ignored` ones. Asking twice changes nothing more."""
    by_name, ignored = {fold(field.name): field for field in old.fields}, set(map(fold, ignored))
    declared = [field for field in declared if fold(field.name) not in ignored]
    for field in old.fields:
        if fold(field.name) not in ignored and ignored.intersection(map(fold, field.columns)):
            raise ValueError(
                f'A warm start cannot drop one column of {field!r}. Ignore "{field.name}" to drop it whole.'
            )
    for field in declared:
        if by_name.get(fold(field.name), field) != field:
            raise ValueError(
                f'The model has "{field.name}" as {by_name[fold(field.name)]!r}, which cannot become {field!r}. '
                "Add the column under a new name and ignore the old one, or train a new model."
            )
        if fold(field.name) not in by_name and field.shares_with and not field.attended_by:
            raise ValueError(f"A warm start cannot add {field!r}: it would change the predictions. Leave out share=.")
    dropped = [column for field in old.fields if fold(field.name) in ignored for column in field.columns]
    kept = [_after_dropping(field, dropped, is_ignored=fold(field.name) in ignored) for field in old.fields]
    if not any(field.columns for field in (*kept, *declared)):
        raise ValueError("That would drop every field of the model. Keep at least one.")
    return old.with_fields([*kept, *(field for field in declared if fold(field.name) not in by_name)])


def _after_dropping(field: Field, columns: Sequence[str], is_ignored: bool) -> Field:
    if not field.columns and not field.borrowed_columns:  # it was dropped before
        return field
    rest = field.without_columns(columns)
    return Dropped(field.name, field.to_dict()) if is_ignored or not (rest.columns or rest.borrowed_columns) else rest


def changed_to(old: Schema, new: Schema) -> Schema:
    """`old`, with the fields of `new`."""
    if (old.targets, old.weight) != (new.targets, new.weight):
        raise ValueError(
            "The model brings its own schema, and this one differs in its labels or weight. Leave out schema=."
        )
    names = {field.name for field in new.fields} | {field.name for field in old.fields if field.borrowed_columns}
    changed = with_changes(old, new.fields, {field.name for field in old.fields} - names)
    changed.columns = new.columns
    return changed
