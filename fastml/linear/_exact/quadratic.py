"""Minimise a convex quadratic plus l1·‖coef‖₁.

Coordinate steps find which coefficients are 0, but converge slowly on correlated features. So they alternate with
exact steps on the others, whose signs are held fixed.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml.linear._exact.hessians import Hessian, compute_dot

_MAX_ROUNDS = 60


def compute_violations(l1: float, coef: Array, gradient: Array) -> Array:
    """The subgradient of minimum norm. It is 0 at the minimum."""
    zero_violations = np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0)
    return np.where(coef == 0, zero_violations, gradient + l1 * np.sign(coef))


def minimize_quadratic(
    hessian: Hessian, l1: float, tolerance: float, accuracy: float, coef: Array, gradient: Array
) -> None:
    """In place, from `coef`, at which the quadratic has `gradient`.

    It ends once no violation is over `tolerance`, or their scaled norm has fallen by the factor `accuracy`.
    """

    def measure_violations() -> tuple[float, float]:
        violations = compute_violations(l1, coef, gradient)
        return np.abs(violations).max(initial=0), compute_dot(violations, violations / hessian.diagonal)

    def is_solved() -> bool:
        max_violation, norm = measure_violations()
        return max_violation <= tolerance or norm <= accuracy**2 * first_norm

    _, first_norm = measure_violations()
    for _ in range(_MAX_ROUNDS):
        hessian.relax(l1, tolerance, coef, gradient)
        if is_solved():
            break
        # Each incomplete step drops a coefficient, which a sweep in between would only restore.
        steps = (
            _step_on_support(hessian, l1, max(accuracy, 1e-3), coef, gradient) for _ in range(hessian.max_deletions)
        )
        is_complete = any(steps)
        # Rounding may keep the violations of large features over the tolerance.
        if is_solved() or (is_complete and (np.abs(gradient[coef == 0]) <= l1 + tolerance).all()):
            break


def _step_on_support(hessian: Hessian, l1: float, accuracy: float, coef: Array, gradient: Array) -> bool:
    """Returns whether the full Newton step kept every sign."""
    signs = np.sign(coef)
    step = -hessian.solve(gradient + l1 * signs, coef != 0, accuracy)
    is_crossing = (coef * (coef + step) < 0) & (l1 > 0)
    crossings = np.where(is_crossing, coef / np.where(is_crossing, -step, 1), np.inf)
    first_crossing = min(crossings.min(), 1.0)
    length = 1.0
    while True:  # Clipping many coefficients at 0 may not descend, but stopping at the first always does.
        change = np.where(crossings <= length, -coef, length * step)
        product = hessian.multiply(change)
        is_descent = compute_dot(change, gradient + l1 * signs + product / 2) < 0
        if is_descent or length <= first_crossing:
            break
        length = max(length / 4, first_crossing)
    if is_descent:
        coef += change
        gradient += product
    return not is_crossing.any()
