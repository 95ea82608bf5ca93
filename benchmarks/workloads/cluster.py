"""Workloads for K-Means, k-means++ and nearest-centre search. The data is `(X, initial_centers)`."""

from functools import partial

import numpy as np

from .workload import FirstCall, Workload, import_object

ITERATION_COUNT = 20


def make_blobs(row_count, column_count, cluster_count, dtype="f4"):
    """Rows from `2 * cluster_count` overlapping Gaussians."""
    rng = np.random.default_rng(0)
    scale = 1 if column_count < 40 else 0.5
    means = rng.normal(size=(2 * cluster_count, column_count)).astype(dtype) * scale
    components = rng.integers(0, 2 * cluster_count, row_count)
    X = means[components] + rng.standard_normal((row_count, column_count), dtype)
    return X, choose_initial_centers(X, cluster_count)


def make_noise(row_count, column_count, cluster_count):
    X = np.random.default_rng(0).standard_normal((row_count, column_count), "f4")
    return X, choose_initial_centers(X, cluster_count)


def load_photos():
    from sklearn.datasets import load_sample_images

    return load_sample_images().images


def load_pixels(cluster_count):
    X = np.concatenate(load_photos()).reshape(-1, 3).astype("f4")
    return X, choose_initial_centers(X, cluster_count)


def load_patches(row_count, patch_size, cluster_count):
    from sklearn.feature_extraction.image import extract_patches_2d

    patches = [
        extract_patches_2d(photo, (patch_size, patch_size), max_patches=row_count // 2, random_state=0)
        for photo in load_photos()
    ]
    X = np.concatenate(patches).reshape(row_count, -1).astype("f4")
    return X, choose_initial_centers(X, cluster_count)


def choose_initial_centers(X, cluster_count):
    """Sample `cluster_count` distinct rows of `X`."""
    rng = np.random.default_rng(1)
    candidates = np.unique(X[rng.choice(len(X), 8 * cluster_count)], axis=0)
    return rng.permutation(candidates)[:cluster_count]


def compute_inertia(data, centers):
    from sklearn.metrics import pairwise_distances_argmin_min

    X, _ = data
    _, distances = pairwise_distances_argmin_min(X, centers)
    return np.square(distances, dtype=float).sum()


def compute_inertia_from_labels(data, labels):
    X, centers = data
    return np.square(X - centers[labels]).sum(dtype=float)


def prepare_lloyd(module, X, initial_centers):
    make_model = partial(
        import_object(f"{module}.KMeans"),
        len(initial_centers),
        init=initial_centers,
        n_init=1,
        max_iter=ITERATION_COUNT,
        tol=0,
    )
    return lambda: make_model().fit(X).cluster_centers_


def prepare_aoclda_lloyd(X, initial_centers):
    from aoclda.clustering import kmeans

    options = {
        "initialization_method": "supplied",
        "C": initial_centers,
        "n_init": 1,
        "max_iter": ITERATION_COUNT,
        "tol": 0.0,
    }
    return lambda: kmeans(len(initial_centers), **options).fit(X).cluster_centres


def prepare_faiss_lloyd(X, initial_centers):
    import faiss

    def fit_centers():
        model = faiss.Kmeans(X.shape[1], len(initial_centers), niter=ITERATION_COUNT, max_points_per_centroid=len(X))
        model.train(X, init_centroids=initial_centers)
        return model.centroids

    return fit_centers


def prepare_superkmeans(X, initial_centers):
    from superkmeans import SuperKMeans

    options = {"iters": ITERATION_COUNT, "sampling_fraction": 1.0, "hierarchical": False, "early_termination": False}
    return lambda: SuperKMeans(len(initial_centers), X.shape[1], max_points_per_cluster=len(X), **options).train(X)


def prepare_plusplus(package, X, initial_centers):
    kmeans_plusplus = import_object(f"{package}.cluster.kmeans_plusplus")

    def seed_centers():
        centers, _ = kmeans_plusplus(X, len(initial_centers), random_state=0)
        return centers

    return seed_centers


def prepare_fastkmeanspp(X, initial_centers):
    from fastkmeanspp import KMeans

    return partial(KMeans(len(initial_centers), random_state=0)._init_centroids, X)


def prepare_fastml_nearest(X, centers):
    from fastml.cluster import nearest_center

    def find_labels():
        labels, _ = nearest_center(X, centers)
        return labels

    return find_labels


def prepare_faiss_nearest(X, centers):
    import faiss

    def find_labels():
        _, neighbors = faiss.knn(X, centers, 1)
        return neighbors[:, 0]

    return find_labels


def prepare_sklearn_nearest(X, centers):
    from sklearn.cluster import KMeans

    model = KMeans(len(centers), init=centers, max_iter=1).fit(centers)
    return partial(model.predict, X)


def prepare_default_fit(module, X, initial_centers):
    make_model = partial(import_object(f"{module}.KMeans"), len(initial_centers), random_state=0)
    return lambda: make_model().fit(X).cluster_centers_


def build_fit_workload(dataset_name, target, has_faiss=True, has_superkmeans=False):
    """The optional peers are faiss, which supports only float32, and SuperKMeans, which targets wide data."""
    peers = {"aoclda": prepare_aoclda_lloyd, "scikit-learn": partial(prepare_lloyd, "sklearn.cluster")}
    if has_faiss:
        peers["faiss"] = prepare_faiss_lloyd
    return Workload(
        f"K-Means, {dataset_name}",
        DATASETS[dataset_name],
        partial(prepare_lloyd, "fastml.estimators"),
        peers,
        target=target,
        tolerance=2e-3,
        extract_answer=compute_inertia,
        self_initialized_peers={"SuperKMeans": prepare_superkmeans} if has_superkmeans else {},
    )


def build_seeding_workload(dataset_name):
    return Workload(
        f"k-means++, {dataset_name}",
        DATASETS[dataset_name],
        partial(prepare_plusplus, "fastml"),
        {"scikit-learn": partial(prepare_plusplus, "sklearn"), "fastkmeanspp": prepare_fastkmeanspp},
        target=5,
        tolerance=0.1,
        extract_answer=compute_inertia,
    )


def build_nearest_workload(dataset_name):
    return Workload(
        f"Nearest centre, {dataset_name}",
        DATASETS[dataset_name],
        prepare_fastml_nearest,
        {"faiss": prepare_faiss_nearest, "scikit-learn": prepare_sklearn_nearest},
        target=1.5,
        extract_answer=compute_inertia_from_labels,
    )


# The kernels were tuned on these data sets.
TUNING_DATASETS = {
    "2M x 3, k=16": partial(make_blobs, 2_000_000, 3, 16),
    "photo pixels, k=64": partial(load_pixels, 64),
    "1M x 16, k=64": partial(make_blobs, 1_000_000, 16, 64),
    "200k x 128, k=256": partial(make_blobs, 200_000, 128, 256),
    "photo patches, 200k x 108, k=256": partial(load_patches, 200_000, 6, 256),
    "50k x 768, k=1024": partial(make_blobs, 50_000, 768, 1024),
}
DATASETS = TUNING_DATASETS | {
    "1M x 16 float64, k=64": partial(make_blobs, 1_000_000, 16, 64, "f8"),
    "noise, 330k x 41, k=37": partial(make_noise, 330_000, 41, 37),
    "noise, 60k x 300, k=500": partial(make_noise, 60_000, 300, 500),
}
WORKLOADS = [
    build_fit_workload("2M x 3, k=16", target=3),
    build_fit_workload("photo pixels, k=64", target=3),
    build_fit_workload("1M x 16, k=64", target=2),
    build_fit_workload("200k x 128, k=256", target=3, has_superkmeans=True),
    build_fit_workload("photo patches, 200k x 108, k=256", target=3, has_superkmeans=True),
    build_fit_workload("50k x 768, k=1024", target=3, has_superkmeans=True),
    build_fit_workload("1M x 16 float64, k=64", target=2, has_faiss=False),
    build_fit_workload("noise, 330k x 41, k=37", target=1),
    build_fit_workload("noise, 60k x 300, k=500", target=1),
    *map(build_seeding_workload, TUNING_DATASETS),
    *map(build_nearest_workload, TUNING_DATASETS),
    Workload(
        "Default K-Means, 1,000 x 8, k=5",
        partial(make_blobs, 1000, 8, 5, "f8"),
        partial(prepare_default_fit, "fastml.estimators"),
        {"scikit-learn": partial(prepare_default_fit, "sklearn.cluster")},
        target=5,
        call_count=100,
        tolerance=0.1,
        extract_answer=compute_inertia,
    ),
]
FIRST_CALLS = {"K-Means": FirstCall("cluster.k_means(scores.reshape(-1, 50), 64)", max_seconds=15)}
