"""What cross-validation asks of a model: its type, copies, parameters and weights."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

lazy import sklearn

from fastml._runtime.arrays import Array


def get_estimator_type(model: Any) -> str | None:
    """By scikit-learn's tags, or else by its methods. It is such as "classifier", "regressor" or "clusterer"."""
    if hasattr(model, "__sklearn_tags__"):
        estimator_type: str | None = model.__sklearn_tags__().estimator_type
        return estimator_type
    return "classifier" if has_class_scores(model) else None


def has_class_scores(model: Any) -> bool:
    """Whether it has probabilities or decision values."""
    return hasattr(model, "predict_proba") or hasattr(model, "decision_function")


def is_unsupervised(model: Any) -> bool:
    """Whether its predictions are arbitrary cluster ids."""
    return get_estimator_type(model) in ("clusterer", "density_estimator")


def clone_model(model: Any) -> Any:
    """An unfitted copy if it follows scikit-learn's protocol, and otherwise a deep copy."""
    return model.__sklearn_clone__() if hasattr(model, "__sklearn_clone__") else copy.deepcopy(model)


def clone_with_parameter(model: Any, name: str, value: Any) -> Any:
    """By `set_params`, or else by an attribute that exists."""
    cloned = clone_model(model)
    if hasattr(cloned, "set_params"):
        return cloned.set_params(**{name: value})
    if not hasattr(cloned, name):
        raise ValueError(f"param_name={name!r} is not an attribute of {type(model).__name__}")
    setattr(cloned, name, value)
    return cloned


def route_weights(model: Any, weights: Array | None) -> dict[str, Array]:
    """The keyword arguments of `fit` that pass the weights. In a Pipeline, every step that takes them gets them."""
    if weights is None:
        return {}
    steps = getattr(model, "steps", None)
    if steps is None or sklearn.get_config()["enable_metadata_routing"]:
        parameters = inspect.signature(model.fit).parameters
        if not ("sample_weight" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())):
            raise ValueError(f"sample_weight was given, but {type(model).__name__}.fit does not take it")
        return {"sample_weight": weights}
    *transformers, (final_name, final_step) = steps
    routed = {f"{final_name}__{keyword}": weights for keyword in route_weights(final_step, weights)}
    return routed | dict.fromkeys(_list_weight_keywords(transformers), weights)


def _list_weight_keywords(steps: Sequence[tuple[str, Any]]) -> Iterator[str]:
    """For each of a Pipeline's steps that takes weights, also in nested Pipelines."""
    for name, step in steps:
        if hasattr(step, "steps"):
            yield from (f"{name}__{keyword}" for keyword in _list_weight_keywords(step.steps))
        elif hasattr(step, "fit") and "sample_weight" in inspect.signature(step.fit).parameters:
            yield f"{name}__sample_weight"
