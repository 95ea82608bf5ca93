"""The optimum of a linear model's objective by an interior-point solver, Clarabel, in the peers' environment."""

import warnings

import numpy as np

from benchmarks.workloads.real_tables import load_table
from tests.reference.linear import compute_objective


def build_losses(loss, scores, y, delta):
    """The CVXPY expression of each row's loss. `scores` has shape (n_rows, n_outputs)."""
    import cvxpy as cp

    if loss in ("squared", "absolute", "huber"):
        residuals = scores[:, 0] - y
        losses = {"squared": cp.square(residuals) / 2, "absolute": cp.abs(residuals)}
        return losses.get(loss, cp.huber(residuals, delta) / 2)
    if scores.shape[1] == 1:
        margins = cp.multiply(2 * y - 1, scores[:, 0])
        return cp.logistic(-margins) if loss == "logistic" else cp.pos(1 - margins)
    is_target = np.eye(scores.shape[1])[y]
    true_scores = cp.sum(cp.multiply(is_target, scores), axis=1)
    if loss == "logistic":
        return cp.log_sum_exp(scores, axis=1) - true_scores
    return cp.max(scores + 1 - is_target, axis=1) - true_scores


def find_optimum(table, loss, l1, l2, delta):
    """The objective at the solver's coefficients, or NaN if it fails. It works on scaled columns and targets."""
    import cvxpy as cp
    from scipy import sparse

    X, y = load_table(*table)
    is_regression = y.dtype.kind == "f"
    target_scale = y.std() if is_regression else 1
    loss_scale = target_scale if loss == "absolute" else target_scale**2
    centers = np.median(X, axis=0)
    column_scales = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    output_count = 1 if is_regression or y.max() == 1 else y.max() + 1
    scaled_coef = cp.Variable((X.shape[1], output_count))
    intercept = cp.Variable((1, output_count))
    scores = sparse.csr_array((X - centers) / column_scales) @ scaled_coef + np.ones((len(X), 1)) @ intercept
    coef = cp.multiply(target_scale / column_scales[:, np.newaxis], scaled_coef)
    l1_penalty = l1 * cp.sum(cp.abs(coef)) if l1 else 0
    l2_penalty = l2 * cp.sum_squares(coef) / 2 if l2 else 0
    losses = build_losses(loss, scores, y / target_scale if is_regression else y, delta / target_scale)
    try:
        with warnings.catch_warnings(action="ignore"):
            problem = cp.Problem(cp.Minimize(cp.sum(losses) + len(X) * (l1_penalty + l2_penalty) / loss_scale))
            problem.solve(cp.CLARABEL, time_limit=20)
    except cp.SolverError:
        return np.nan
    if scaled_coef.value is None:
        return np.nan
    return compute_objective(X - centers, y, coef.value.T, target_scale * intercept.value[0], loss, l1, l2, delta=delta)
