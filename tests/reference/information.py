"""Naive counts, entropy and mutual information of label columns."""

import math
from collections import Counter


def count_cells(*columns, weights=None):
    counts = Counter()
    for row, cell in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        counts[cell] += 1 if weights is None else weights[row]
    return +counts  # The unary plus drops the cells of zero weight.


def compute_entropy(*columns, weights=None):
    counts = count_cells(*columns, weights=weights).values()
    total = math.fsum(counts)
    return -math.fsum(count / total * math.log(count / total) for count in counts)


def compute_mutual_information(x, y, weights=None):
    x_entropy = compute_entropy(x, weights=weights)
    y_entropy = compute_entropy(y, weights=weights)
    return x_entropy + y_entropy - compute_entropy(x, y, weights=weights)
