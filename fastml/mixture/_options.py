"""The options of a mixture's fit."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass
class MixtureOptions:
    """The arguments of `gaussian_mixture` other than the data, not yet validated."""

    n_components: int
    covariance_type: str
    tol: float
    reg_covar: float | None
    max_iter: int
    n_init: int
    init_params: str
    weights_init: ArrayLike | None
    means_init: ArrayLike | None
    precisions_init: ArrayLike | None
    random_state: object
    callback: Callable[..., bool | None] | None  # It receives a `MixtureResult`.
    verbose: int
