"""Pick the number of components by BIC, and draw their ellipses. Usage: mixture_by_bic.py [output.png]."""

import sys

import numpy as np
from matplotlib.figure import Figure

from fastml.estimators import GaussianMixture

rng = np.random.default_rng(0)
true_means = [(0, 0), (7, 1), (2, 7), (9, 8)]
X = np.concatenate([rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 2)) + mean for mean in true_means])

component_counts = range(1, 9)
models = [GaussianMixture(count, n_init=3, random_state=0).fit(X) for count in component_counts]
bic_values = [model.bic(X) for model in models]
best_model = models[np.argmin(bic_values)]
print(f"BIC picks {best_model.n_components} components")

figure = Figure(figsize=(10, 4.2), layout="constrained")
bic_axes, scatter_axes = figure.subplots(1, 2)
bic_axes.plot(component_counts, bic_values, marker="o")
bic_axes.set(xlabel="Components", ylabel="BIC (lower is better)")
scatter_axes.scatter(*X.T, c=best_model.predict(X), s=2, cmap="tab10", vmax=10)
angles = np.linspace(0, 2 * np.pi, 100)
for mean, covariance in zip(best_model.means_, best_model.covariances_, strict=True):
    ellipse = mean[:, np.newaxis] + 2 * np.linalg.cholesky(covariance) @ [np.cos(angles), np.sin(angles)]
    scatter_axes.plot(*ellipse, "k")
scatter_axes.set(title="Each ellipse is two deviations from its mean", aspect="equal")
output_path = sys.argv[1] if len(sys.argv) > 1 else "mixture_by_bic.png"
figure.savefig(output_path)
print(f"Wrote {output_path}")
