"""Check a fit's options, and convert them to those that the solvers take."""

from collections.abc import Callable
from dataclasses import dataclass

from fastml._inputs.options import as_count, as_non_negative, as_positive, check_choice
from fastml._losses.kernels.losses import Absolute, Huber, Squared
from fastml.linear._arguments import ClassWeight, RandomSeed, as_fraction, compute_penalty_strengths
from fastml.linear._exact.derivatives import is_nonsmooth
from fastml.linear._exact.objective import Penalty
from fastml.linear._problem import Problem
from fastml.linear._scale import DEFAULT_ALPHA, compute_target_scale
from fastml.linear._sgd.settings import Schedule, StepSettings

# Any other value of these options selects mini-batch steps.
_SGD_DEFAULTS = frozendict(
    batch_size=None,
    optimizer="momentum",
    momentum=0.9,
    eta0=None,
    learning_rate="adaptive",
    normalize=True,
    average=True,
    shuffle=True,
    n_iter_no_change=None,
    early_stopping=False,
    dropout=0.0,
    noise=0.0,
)


@dataclass
class DescentOptions:
    """The arguments of `gradient_descent` that are not data, as given."""

    loss: str
    solver: str
    penalty: str | None
    alpha: float | None
    l1_ratio: float
    delta: float | None
    fit_intercept: bool
    batch_size: int | None
    optimizer: str
    momentum: float
    eta0: float | None
    learning_rate: str
    power_t: float
    normalize: bool
    average: bool
    shuffle: bool
    max_iter: int
    tol: float | None
    n_iter_no_change: int | None
    early_stopping: bool
    validation_fraction: float
    dropout: float
    noise: float
    class_weight: ClassWeight
    random_state: RandomSeed
    callback: Callable[..., bool | None] | None
    verbose: int


def apply_defaults(
    problem: Problem, options: DescentOptions, default_delta: float, known_scale: float | None
) -> tuple[Problem, Penalty, float]:
    """The problem with its Huber threshold, the penalty, and the target's scale.

    The default strengths and threshold are defined for a target of unit scale, and converted to the actual one.
    """
    alpha = DEFAULT_ALPHA if options.alpha is None else options.alpha
    l1, l2 = compute_penalty_strengths(options.penalty, alpha, options.l1_ratio)
    is_huber = isinstance(problem.loss, Huber)
    is_absolute = isinstance(problem.loss, Absolute)
    should_scale_l1 = options.alpha is None and l1 > 0 and isinstance(problem.loss, Squared | Huber)
    should_scale_l2 = options.alpha is None and l2 > 0 and is_absolute
    needs_scale = should_scale_l1 or should_scale_l2 or (is_huber and options.delta is None)
    scale = (known_scale or compute_target_scale(problem)) if needs_scale else 1.0
    if is_huber:
        delta = default_delta * scale if options.delta is None else as_positive(options.delta, "delta")
        problem = problem._replace(loss=Huber(delta))
    return problem, Penalty(l1 * scale if should_scale_l1 else l1, l2 / scale if should_scale_l2 else l2), scale


def choose_solver(options: DescentOptions, problem: Problem, penalty: Penalty, is_incremental: bool) -> str:
    """The result is "auto" only for the exact solvers, among which `ExactFit` chooses."""
    check_choice(options.solver, "solver", ("auto", "sgd", "newton", "lbfgs", "cd"))
    sgd_options = [
        f"{name}={getattr(options, name)!r}"
        for name, default in _SGD_DEFAULTS.items()
        if getattr(options, name) != default
    ]
    if options.tol is None:
        sgd_options.append("tol=None")
    if is_incremental:
        sgd_options.append("partial_fit or validation_data")
    if options.solver in ("auto", "sgd"):
        return "sgd" if sgd_options else str(options.solver)
    if sgd_options:
        raise ValueError(f"{sgd_options[0]} needs solver='sgd' or 'auto', not {options.solver!r}")
    if penalty.l1 and options.solver != "cd":
        raise ValueError(f"an L1 penalty needs solver='cd', 'sgd' or 'auto', not {options.solver!r}")
    if options.solver == "lbfgs" and is_nonsmooth(problem.loss):
        raise ValueError(
            f"solver='lbfgs' needs the logistic or the squared loss, not {options.loss!r}; use 'newton' or 'auto'"
        )
    return str(options.solver)


def build_step_settings(options: DescentOptions, penalty: Penalty, has_validation_data: bool) -> StepSettings:
    """Check the options of each mini-batch step."""
    check_choice(options.optimizer, "optimizer", ("momentum", "plain", "adagrad", "adam"))
    if options.average not in (True, False):
        raise ValueError(f"average must be True or False, not {options.average!r}")
    return StepSettings(
        l1=penalty.l1,
        l2=penalty.l2,
        has_intercept=bool(options.fit_intercept),
        batch_size=None if options.batch_size is None else as_count(options.batch_size, "batch_size"),
        optimizer=options.optimizer,
        momentum=as_fraction(options.momentum, "momentum"),
        should_normalize=bool(options.normalize),
        should_shuffle=bool(options.shuffle),
        should_average=bool(options.average),
        dropout=as_fraction(options.dropout, "dropout"),
        noise=as_non_negative(options.noise, "noise"),
        has_early_stopping=bool(options.early_stopping) or has_validation_data,
    )


def build_schedule(options: DescentOptions) -> Schedule:
    """Check the options that control the epochs."""
    check_choice(options.learning_rate, "learning_rate", ("adaptive", "constant", "invscaling"))
    plateau_epochs = options.n_iter_no_change
    return Schedule(
        initial_rate=None if options.eta0 is None else as_positive(options.eta0, "eta0"),
        policy=options.learning_rate,
        power=as_non_negative(options.power_t, "power_t"),
        max_epochs=as_count(options.max_iter, "max_iter"),
        tol=None if options.tol is None else as_non_negative(options.tol, "tol"),
        plateau_epochs=None if plateau_epochs is None else as_count(plateau_epochs, "n_iter_no_change"),
    )


def describe_failure(solver_name: str, iteration_count: int, max_iter: int) -> str:
    """The text of a `ConvergenceWarning`."""
    if iteration_count == max_iter:
        return f"descent did not converge in max_iter={max_iter} iterations; raise max_iter or tol"
    if solver_name == "sgd":
        return "descent did not converge: its steps reached a plateau over 0.1% above the optimum; use an exact solver"
    return "descent did not converge: rounding stopped it before the optimum was certified; raise alpha or tol"
