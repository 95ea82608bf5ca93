import numpy as np


def compute_squared_distances(X, centers):
    X = np.asarray(X, float)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in np.asarray(centers, float)], axis=1)


def find_nearest(X, centers):
    return compute_squared_distances(X, centers).argmin(axis=1)


def compute_means(X, labels, weights, cluster_count):
    X = np.asarray(X, np.longdouble)
    if weights is None:
        weights = np.ones(len(X))
    means = [np.average(X[labels == cluster], 0, weights[labels == cluster]) for cluster in range(cluster_count)]
    return np.array(means, float)


def choose_greedy_seeds(X, center_count, trial_count, rng):
    chosen_rows = [rng.integers(len(X))]
    min_distances = compute_squared_distances(X, X[chosen_rows])[:, 0]
    while len(chosen_rows) < center_count:
        drawn_rows = rng.choice(len(X), trial_count, p=min_distances / min_distances.sum())
        new_distances = np.minimum(min_distances[:, np.newaxis], compute_squared_distances(X, X[drawn_rows]))
        best_trial = new_distances.sum(axis=0).argmin()
        chosen_rows.append(drawn_rows[best_trial])
        min_distances = new_distances[:, best_trial]
    return chosen_rows
