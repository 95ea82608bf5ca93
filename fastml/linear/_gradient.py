"""The objective and its gradient, for other optimisers."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import as_readable
from fastml._inputs.design import as_design_in_blocks
from fastml._inputs.labels import as_sorted_classes
from fastml._runtime.arrays import Array
from fastml.linear._arguments import (
    ClassWeight,
    InitialModel,
    LossName,
    as_model,
    as_problem,
    compute_penalty_strengths,
)
from fastml.linear.kernels.rows import GROUP_SIZE


def loss_and_gradient(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike,
    *,
    loss: LossName,
    penalty: Literal["l2", "l1", "elasticnet"] | None = "l2",
    alpha: float = 0.0,
    l1_ratio: float = 0.15,
    delta: float = 1.0,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    labels: ArrayLike | None = None,
) -> tuple[float, Array, Any]:
    """The objective of `gradient_descent` at some coefficients, and its gradient. By default there is no penalty.

    `labels` gives all the classes, sorted, if `y` lacks some. At a kink, such as that of L1 at 0, the derivative is 0.

    Returns
    -------
    objective : float
    coef_gradient, intercept_gradient
        In the shapes of `coef` and `intercept`.

    Examples
    --------
    >>> loss_and_gradient([[1], [2]], [1, 1], [1], 0, loss="squared")
    (0.25, array([1.]), 0.5)
    """
    design = as_design_in_blocks(X)
    l1, l2 = compute_penalty_strengths(penalty, alpha, l1_ratio)
    classes = None if labels is None else np.array(as_sorted_classes(labels))
    problem, _ = as_problem(design, y, loss, delta, sample_weight, class_weight, classes, as_readable)
    model = as_model(InitialModel(coef, intercept), problem, "coef", "intercept")
    with np.errstate(all="ignore"):
        objective, padded_gradient = problem.compute_loss_and_gradient(model)
    if problem.subset.size or not math.isfinite(objective + padded_gradient.sum()):
        design.check_values()
    objective += l1 * np.abs(model.coef).sum() + l2 * np.square(model.coef).sum() / 2
    coef_gradient = padded_gradient[:, : design.shape[1]] + l1 * np.sign(model.coef) + l2 * model.coef
    intercept_gradient = padded_gradient[:, -GROUP_SIZE].copy()
    return (
        float(objective),
        coef_gradient.reshape(np.shape(coef)),
        intercept_gradient if np.ndim(intercept) else intercept_gradient.item(),
    )
