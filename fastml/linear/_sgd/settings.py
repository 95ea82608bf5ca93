"""The checked options of mini-batch descent."""

from typing import NamedTuple


class StepSettings(NamedTuple):
    """The options that determine each step."""

    l1: float
    l2: float
    has_intercept: bool
    batch_size: int | None
    optimizer: str
    momentum: float
    should_normalize: bool
    should_shuffle: bool
    should_average: bool
    dropout: float
    noise: float
    has_early_stopping: bool

    @property
    def has_input_noise(self) -> bool:
        """Whether steps see the rows with dropout or Gaussian noise."""
        return bool(self.dropout or self.noise)

    @property
    def has_adaptive_optimizer(self) -> bool:
        """Whether the update rule scales each coefficient's step by its past gradients."""
        return self.optimizer in ("adagrad", "adam")


class Schedule(NamedTuple):
    """The options that determine the rate of each epoch, and when to stop."""

    initial_rate: float | None  # None selects the automatic rate.
    policy: str  # "adaptive", "constant" or "invscaling".
    power: float  # The exponent of "invscaling".
    max_epochs: int
    tol: float | None
    plateau_epochs: int | None
