"""Create, restore and reset the state of an update rule."""

import numpy as np

from fastml._runtime.arrays import Array, allocate_aligned_zeros
from fastml.linear.kernels.update_rules import AdaGrad, Adam, Momentum, Plain, UpdateRule


def create_rule(name: str, momentum: float, coefficient_count: int) -> UpdateRule:
    """A rule with a state of zeros. `coefficient_count` includes the padding."""

    def allocate_state(copy_count: int = 1) -> Array:
        return allocate_aligned_zeros([copy_count * coefficient_count], np.float64)[0]

    if name == "adam":
        return Adam(momentum, allocate_state(), allocate_state(), allocate_state(2))
    if name == "adagrad":
        return AdaGrad(allocate_state())
    return Momentum(momentum, allocate_state()) if name == "momentum" else Plain()


def restore_rule_state(rule: UpdateRule, previous_rule: UpdateRule | None) -> None:
    """Copy the state of `previous_rule` into `rule`, unless the optimizer or the model's shape has changed."""
    if previous_rule is None or type(rule) is not type(previous_rule):
        return
    for field, previous_field in zip(rule, previous_rule, strict=True):
        if (
            isinstance(field, np.ndarray)
            and isinstance(previous_field, np.ndarray)
            and field.shape == previous_field.shape
        ):
            field[:] = previous_field


def reset_rule_momentum(rule: UpdateRule) -> None:
    """Zero the momentum. Sums of squares are kept if the state is finite, as resetting them makes the steps jump."""
    if not all(np.isfinite(field).all() for field in rule):
        for field in rule:
            if isinstance(field, np.ndarray):
                field.fill(0)
    elif isinstance(rule, Momentum):
        rule.velocities.fill(0)
    elif isinstance(rule, Adam):
        rule.first_moments.fill(0)
