"""`gradient_descent`, the public function that fits a linear model by any of the solvers."""

from collections.abc import Callable
from typing import Literal

from numpy.typing import ArrayLike

from fastml._inputs.design import as_design
from fastml._warnings import ConvergenceWarning
from fastml.linear._arguments import ClassWeight, InitialModel, LossName, RandomSeed
from fastml.linear._fit import DescentResult, fit_linear
from fastml.linear._options import DescentOptions


def gradient_descent(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: LossName,
    solver: Literal["auto", "sgd", "newton", "lbfgs", "cd"] = "auto",
    batch_size: int | None = None,
    penalty: Literal["l2", "l1", "elasticnet"] | None = "l2",
    alpha: float | None = None,
    l1_ratio: float = 0.15,
    delta: float | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    optimizer: Literal["momentum", "plain", "adagrad", "adam"] = "momentum",
    momentum: float = 0.9,
    eta0: float | None = None,
    learning_rate: Literal["adaptive", "constant", "invscaling"] = "adaptive",
    power_t: float = 0.5,
    normalize: bool = True,
    average: bool = True,
    shuffle: bool = True,
    max_iter: int = 1000,
    tol: float | None = 1e-4,
    n_iter_no_change: int | None = None,
    early_stopping: bool = False,
    validation_fraction: float = 0.1,
    validation_data: tuple[ArrayLike, ...] | None = None,
    dropout: float = 0.0,
    noise: float = 0.0,
    coef_init: ArrayLike | None = None,
    intercept_init: ArrayLike | None = None,
    random_state: RandomSeed = None,
    callback: Callable[[DescentResult], bool | None] | None = None,
    verbose: int = 0,
) -> DescentResult:
    """Minimise the weighted mean loss of ``X @ coef + intercept``, plus alpha·(r‖coef‖₁ + (1 - r)‖coef‖²/2).

    The defaults need no tuning, and `X` no scaling.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
    loss : {"logistic", "softmax", "hinge", "squared", "absolute", "huber"}
        "squared" is half the squared error. With several classes, "logistic" is softmax and "hinge" is Crammer
        and Singer's.
    solver : {"auto", "sgd", "newton", "lbfgs", "cd"}
        "auto" takes mini-batch steps ("sgd") if `tol` is None or any option of those steps is set. Otherwise it picks
        an exact solver by the shape and the loss. "lbfgs" needs a smooth loss, and only "cd" and "sgd" take L1.
    batch_size : int, optional
        The maximum number of rows in a step: 1 is stochastic descent, and `n_rows` full-batch. By default, it is
        chosen from the data.
    penalty : {"l2", "l1", "elasticnet"} or None
        Sets r to 0, 1 or `l1_ratio`. L1 gives exact zeros.
    alpha : float, optional
        By default 1e-4, for a regression's target in units of its deviation.
    l1_ratio : float
    delta : float, optional
        Where Huber's loss turns linear. By default, at one deviation of the target.
    fit_intercept : bool
    sample_weight : array-like of shape (n_rows,), optional
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows.
    optimizer : {"momentum", "plain", "adagrad", "adam"}
    momentum : float in [0, 1)
        The decay factor of Nesterov's velocity, or of Adam's first moment.
    eta0 : float, optional
        The initial rate. By default it comes from the data. If a given one diverges, a `ValueError` says so.
    learning_rate : {"adaptive", "constant", "invscaling"}
        Reduce the rate on each plateau; keep it; or divide it by the epoch's number to the power `power_t`.
    power_t : float
    normalize : bool
        Precondition the steps by the features' and the target's scales. It changes the path, not the objective.
    average : bool
        Take each epoch's result as the mean of its steps' coefficients, which has far less noise than the last.
    shuffle : bool
        Visit the rows in a new order each epoch. Sparse rows in batches of the automatic size are shuffled once.
    max_iter : int
        The maximum number of epochs or iterations. Reaching it raises a `ConvergenceWarning`, unless `tol` is None.
    tol : float or None
        An exact solver ends within this fraction of the optimum. Mini-batch steps have a plateau where the objective
        falls by less. None runs every epoch.
    n_iter_no_change : int, optional
        The epochs that make a plateau: by default 10 for early stopping, and otherwise 1 to 10 by the data's size.
    early_stopping : bool
        Hold out `validation_fraction` of the rows, stop on a plateau of their loss, and keep the best epoch.
    validation_fraction : float
    validation_data : (X, y) or (X, y, sample_weight), optional
        Stop early by these rows instead.
    dropout : float in [0, 1)
        The chance that a step sees a feature's mean in place of a value.
    noise : float
        Gaussian noise that a step sees on each value, in deviations of its feature.
    coef_init, intercept_init : array-like, optional
    random_state : int, Generator or RandomState, optional
    callback : callable, optional
        Gets a `DescentResult` after each epoch. Returning True ends the run.
    verbose : int
        If not 0, show a progress bar on a terminal. It needs tqdm.

    Examples
    --------
    >>> result = gradient_descent([[100], [150], [200]], [201, 301, 401], loss="squared", alpha=0)
    >>> result.coef.round(4), round(result.intercept, 3)
    (array([2.]), 1.0)
    """
    arguments = locals()
    options = DescentOptions(**{name: arguments[name] for name in DescentOptions.__annotations__})
    start = InitialModel(coef_init, intercept_init)
    return fit_linear(as_design(X), y, sample_weight, options, start, ConvergenceWarning, validation_data).result
