"""What cross-validation returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml._runtime.arrays import Array


@dataclass(frozen=True)
class Scores:
    """One metric's scores on one side of the folds.

    Attributes
    ----------
    values : ndarray
        A fold at each position of the last axis. A validation fold on which the metric is undefined has NaN.
    pooled : float or ndarray
        The metric of all the folds' predictions together, if some fold's own score is undefined, or is from one row
        or one class. Otherwise it is NaN.
    """

    values: Array
    pooled: Any = np.nan

    @property
    def mean(self) -> Any:
        """`pooled` if there is one, and otherwise the mean over the folds."""
        return np.where(np.isnan(self.pooled), self.values.mean(axis=-1), self.pooled)[()]

    @property
    def std(self) -> Any:
        """The sample standard deviation over the folds, or NaN for one fold."""
        return self.values.std(axis=-1, ddof=1) if self.values.shape[-1] > 1 else self.mean * np.nan

    def _describe(self) -> str:
        return f"{self.mean:.4g} ± {self.std:.2g}" if np.isnan(self.pooled) else f"{self.mean:.4g} (pooled)"


@dataclass(frozen=True)
class CrossValidation:
    """The `Scores` of each metric, by its name, on the training and on the validation rows."""

    train: dict[str, Scores]
    validation: dict[str, Scores]

    def __str__(self) -> str:
        return "\n".join(
            f"{name}: train {self.train[name]._describe()}, validation {self.validation[name]._describe()}"
            for name in self.train
        )


@dataclass(frozen=True)
class LearningCurve:
    """As `CrossValidation`, with a row of values for each of the `sizes` of the training set."""

    sizes: Array
    train: dict[str, Scores]
    validation: dict[str, Scores]


@dataclass(frozen=True)
class ValidationCurve:
    """As `CrossValidation`, with a row of values for each value in `param_range`."""

    param_name: str
    param_range: list[Any]
    train: dict[str, Scores]
    validation: dict[str, Scores]


def stack_results(results: list[CrossValidation]) -> tuple[dict[str, Scores], dict[str, Scores]]:
    """The training and the validation scores, with a row for each result."""

    def stack_side(sides: list[dict[str, Scores]]) -> dict[str, Scores]:
        return {
            name: Scores(
                np.array([side[name].values for side in sides]), np.array([side[name].pooled for side in sides])
            )
            for name in sides[0]
        }

    return stack_side([result.train for result in results]), stack_side([result.validation for result in results])
