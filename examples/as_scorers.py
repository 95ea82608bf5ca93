"""fastml's metrics as scikit-learn scorers, and as LightGBM's evaluation function."""

from pathlib import Path

import lightgbm
import pandas as pd
from sklearn.metrics import make_scorer
from sklearn.model_selection import cross_validate

from fastml import metrics
from fastml.estimators import SGDClassifier

flights = pd.read_csv(Path(__file__).with_name("flights.csv.gz"))
X = flights[["hour", "distance"]]
y = flights["late"]

scorers = {
    "auc": make_scorer(metrics.roc_auc_score, response_method="predict_proba"),
    "loss": make_scorer(metrics.log_loss, response_method="predict_proba", greater_is_better=False),
    "sklearn_auc": "roc_auc",
    "sklearn_loss": "neg_log_loss",
}
scores = cross_validate(SGDClassifier("log_loss", random_state=0), X, y, scoring=scorers)
for name in "auc", "loss":
    fastml_score = scores[f"test_{name}"].mean()
    sklearn_score = scores[f"test_sklearn_{name}"].mean()
    print(f"{name}: {fastml_score:.6f}, and by scikit-learn {sklearn_score:.6f}")


def evaluate_auc(predictions, dataset):
    """LightGBM expects the metric's name, its value, and whether higher is better."""
    auc = metrics.roc_auc_score(dataset.get_label(), predictions, sample_weight=dataset.get_weight())
    return "fastml", auc, True


train_set = lightgbm.Dataset(X[::2], y[::2])
validation_set = lightgbm.Dataset(X[1::2], y[1::2])
parameters = {"objective": "binary", "metric": "auc", "verbose": -1}
booster = lightgbm.train(parameters, train_set, 30, valid_sets=[validation_set], feval=evaluate_auc)
best_scores = booster.best_score["valid_0"]
print(f"boosted auc: {best_scores['fastml']:.6f}, and by LightGBM {best_scores['auc']:.6f}")
