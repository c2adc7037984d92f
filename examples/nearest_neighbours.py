"""Classifies scikit-learn's handwritten digits by their nearest neighbours, checked against NumPy.

The squared distance |q - r|^2 is |q|^2 - 2 q.r + |r|^2, so all the distances are one product with a
scale, a value for each column and a value for each row.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import mulacc

NEIGHBOURS = 3
KNOWN_IMAGES = 1200


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    known, queries = np.split(images.astype(np.float32), [KNOWN_IMAGES])
    known_labels, query_labels = np.split(labels, [KNOWN_IMAGES])

    index = mulacc.pack(known.T)  # Packed once, it serves any number of later queries.
    distances = mulacc.matmul(
        queries,
        index,
        alpha=-2,
        bias=np.square(known).sum(axis=1),
        addend=np.square(queries).sum(axis=1, keepdims=True),
    )
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOURS]
    guesses = np.array([np.bincount(votes).argmax() for votes in known_labels[nearest]])
    print(f"{np.sum(guesses == query_labels)} of {len(queries)} digits classified correctly")

    # Pixels are whole numbers up to 16, so float32 holds every sum exactly.
    expected = np.array([np.square(known - query).sum(axis=1) for query in queries])
    if not np.array_equal(distances, expected):
        sys.exit(f"{np.sum(distances != expected)} distances differ from NumPy's")
    print(f"all {distances.size} distances equal NumPy's")


if __name__ == "__main__":
    main()
