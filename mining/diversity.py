"""Dropping samples that are redundant in feature space: the paper's open problem."""

import numpy as np

from skysift.schemas.values import Array

SIMILARITY = 0.95
CHUNK = 1024


def distinct(features: Array, count: int | None = None, similarity: float = SIMILARITY) -> Array:
    """Up to `count` rows, in order, none with that cosine similarity to an earlier kept one."""
    unit = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    kept: list[int] = []
    for start in range(0, len(unit), CHUNK):
        chunk = unit[start : start + CHUNK]
        redundant = (chunk @ unit[kept].T >= similarity).any(axis=1)
        alike = chunk @ chunk.T >= similarity
        for row in range(len(chunk)):
            if not redundant[row]:
                kept.append(start + row)
                redundant |= alike[row]
        if count is not None and len(kept) >= count:
            break
    return np.array(kept[:count], np.int64)
