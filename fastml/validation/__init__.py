"""Cross-validation, learning curves and augmentation, for any model with `fit` and `predict`."""

from fastml.validation._augment import augment
from fastml.validation._cross_validate import cross_val_predict, cross_validate, learning_curve, validation_curve
from fastml.validation._results import CrossValidation, LearningCurve, Scores, ValidationCurve

__all__ = [
    "CrossValidation",
    "LearningCurve",
    "Scores",
    "ValidationCurve",
    "augment",
    "cross_val_predict",
    "cross_validate",
    "learning_curve",
    "validation_curve",
]
