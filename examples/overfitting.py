"""An overfitted and an underfitted model, and what each remedy does to the held-out log loss."""

import numpy as np

from fastml.estimators import SGDClassifier
from fastml.metrics import log_loss
from fastml.validation import augment

rng = np.random.default_rng(0)


def report_losses(title, train, test, **options):
    model = SGDClassifier("log_loss", random_state=0, **options).fit(*train)
    losses = [log_loss(y, model.predict_proba(X)) for X, y in (train, test)]
    print(f"  {title:<18}" + "".join(f"{loss:10.3f}" for loss in losses))


def make_train_test(X, logits, train_size):
    """Draw labels from `logits`, and return `(X, y)` for the first `train_size` rows and for the rest."""
    y = logits + rng.logistic(size=len(X)) > 0
    return (X[:train_size], y[:train_size]), (X[train_size:], y[train_size:])


print(f"{'Overfitted':<20}{'train':>10}{'held out':>10}")
X = rng.normal(size=(5200, 150)) + rng.normal(size=(5200, 1))
train, test = make_train_test(X, X[:, :3].sum(axis=1) / 2, train_size=200)
report_losses("no remedy", train, test)
report_losses("L2", train, test, alpha=0.3)
report_losses("L1", train, test, penalty="l1", alpha=0.04)
report_losses("early stopping", train, test, early_stopping=True, validation_fraction=0.2)
report_losses("dropout", train, test, dropout=0.7)
report_losses("noise", train, test, noise=2)
report_losses("noisy copies", augment(*train, copies=30, noise=2, random_state=0), test)

print("Underfitted")
X = rng.normal(size=(7000, 2))
logits = 3 * X[:, 0] * X[:, 1]
report_losses("no remedy", *make_train_test(X, logits, train_size=2000))
report_losses("a product feature", *make_train_test(np.c_[X, X[:, 0] * X[:, 1]], logits, train_size=2000))
