"""Linear models, by exact solvers or by mini-batch steps. `fastml.estimators` wraps them for scikit-learn."""

from fastml.linear._descent import gradient_descent
from fastml.linear._fit import DescentResult
from fastml.linear._gradient import loss_and_gradient
from fastml.linear._path import RegularizationPath, fit_regularization_path

__all__ = ["DescentResult", "RegularizationPath", "fit_regularization_path", "gradient_descent", "loss_and_gradient"]
