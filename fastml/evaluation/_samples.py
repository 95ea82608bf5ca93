"""The scan's samples of the scores and the group keys, from which shuffles and curves choose their splitters."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml.evaluation._scan import Scan
from fastml.evaluation._schema import Schema


class Samples(NamedTuple):
    """Each sample has the dtype of the chunks' column."""

    scores: list[Array]
    groups: Array | None


def concatenate_samples(scan: Scan, schema: Schema) -> Samples:
    """Join the samples of all batches."""
    by_column = list(zip(*scan.samples, strict=True))
    scores = [
        np.concatenate(by_column[score_index], dtype=dtype, casting="unsafe")
        for score_index, dtype in enumerate(schema.score_dtypes)
    ]
    if schema.roles.group is None:
        return Samples(scores, None)
    return Samples(scores, np.concatenate(by_column[-1], dtype=np.int64, casting="unsafe"))
