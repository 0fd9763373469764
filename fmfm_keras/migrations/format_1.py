"""The defaults that a checkpoint of format version 1 relies on, since it does not hold its own."""

from dataclasses import replace

from fmfm_keras import defaults
from fmfm_keras.features import Categorical, Schema
from fmfm_keras.features.guessing.numbers import REPEATING_AMOUNTS
from fmfm_keras.training.hyperparameters import Rules, Settings

_RULES = Rules(
    learning_rate_decay=0.5,
    penalty_growth=3.0,
    average_decay=0.7,
    least_fall=0.003,
    rows_between_checks=2_000_000,
    most_checks=1_000_000,
)


class Recipe(defaults.Recipe):
    """Its sizes, penalties and dropout. The start values and the learning rate are among the checkpoint's variables."""

    @classmethod
    def like(cls, recipe: defaults.Recipe) -> Recipe:
        dropout = round(0.4 - 0.32 * recipe.evidence, 2)
        return cls(recipe.rows, recipe.fields, recipe.click_rate, dropout=dropout, has_field_sizes=False)

    @property
    def l2(self) -> float:
        return max(2 / (self.evidence * self.rows), 3e-6 * 4 * self.click_rate * (1 - self.click_rate))

    def l2_for(self, interaction: str) -> float:
        return self.l2

    @property
    def linear_l2(self) -> float:
        return 0.5 / (self.evidence**1.5 * self.rows)

    @property
    def matrix_l2(self) -> float:
        return 0.0


def schema_as_then(inferred: Schema) -> Schema:
    amounts = [name for name, reason in inferred.reasons.items() if reason.startswith(REPEATING_AMOUNTS)]
    return inferred.override(*map(Categorical, amounts))


def settings_as_then(settings: Settings, recipe: defaults.Recipe) -> Settings:
    return replace(
        settings,
        penalty_factor=1.0,
        rules=_RULES,
        dense_share=0.75 * recipe.evidence,
        table_momentum=True,
        may_use_kernels=False,
        token_damping=0.0,
    )
