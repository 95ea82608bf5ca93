"""The loss's second-order model about some margins, with the intercepts eliminated."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml.linear._exact.derivatives import Derivatives
from fastml.linear._exact.hessians import (
    GramHessian,
    Hessian,
    ImplicitHessian,
    SparseColumnHessian,
    compute_gram_hessian,
    invert_intercept_hessian,
)
from fastml.linear._exact.matrix import Matrix

# Up to this many coefficients, a Hessian is a matrix. It then takes 32 MB, and about half a second to factor.
MAX_GRAM_SIZE = 2000
# The Hessian omits rows below this fraction of the mean curvature. At a low temperature, that is nearly all rows.
_NEGLIGIBLE_CURVATURE = 1e-13


class Curvature:
    """`relative_damping` is a fraction of the curvature that a feature would have if all rows had the mean one."""

    def __init__(self, derivatives: Derivatives, has_intercept: bool, relative_damping: float) -> None:
        self.derivatives = derivatives
        self.damping = relative_damping * _drop_flat_rows(derivatives)
        self.intercept_inverse = invert_intercept_hessian(derivatives, self.damping) if has_intercept else None

    def fit_intercepts(self, intercept_gradient: Array, margin_changes: Array | None = None) -> tuple[Array, Array]:
        """The intercepts' step and the margins' total change, given the `margin_changes` from the coefficients."""
        if margin_changes is None:
            margin_changes = np.zeros(self.derivatives.first.shape)
        else:
            intercept_gradient = intercept_gradient + self.derivatives.multiply(margin_changes).sum(axis=1)
        if self.intercept_inverse is None:
            return np.zeros(len(margin_changes)), margin_changes
        step = -np.einsum("kl,l->k", self.intercept_inverse, intercept_gradient)
        return step, margin_changes + step[:, np.newaxis]

    def build_hessian(self, matrix: Matrix, l2: float, variances: Array, gram: Array | None = None) -> Hessian:
        """For the columns of `matrix`, whose `variances` scale the damping. `gram` is `compute_gram`'s, if known."""
        ridge = np.tile(l2 + self.damping * variances, len(self.derivatives.first))
        if ridge.size > MAX_GRAM_SIZE:
            return ImplicitHessian(matrix, self.derivatives, self.intercept_inverse, ridge)
        return GramHessian(self.compute_gram(matrix) if gram is None else gram, ridge)

    def build_column_hessian(self, matrix: Matrix, l2: float, variances: Array) -> Hessian:
        """As `build_hessian`, for coordinate descent on one output and a sparse matrix."""
        return SparseColumnHessian(matrix, self.derivatives, self.intercept_inverse, l2 + self.damping * variances)

    def compute_gram(self, matrix: Matrix) -> Array:
        """The Hessian of the loss alone."""
        return compute_gram_hessian(matrix, self.derivatives, self.intercept_inverse)


def _drop_flat_rows(derivatives: Derivatives) -> float:
    """Zero the negligible curvatures in place, and return the total curvature of one output."""
    curvatures = derivatives.curvatures
    probabilities = derivatives.probabilities
    row_curvatures = curvatures[0] if probabilities is None else np.einsum("kn,kn->n", curvatures, 1 - probabilities)
    total = float(row_curvatures.sum())
    curvatures *= row_curvatures >= _NEGLIGIBLE_CURVATURE * total / row_curvatures.size
    return total / len(curvatures) + 1e-200
