"""Fits the sm90 family's cost model to the recorded sweeps.

Usage: python -m benchmarks.fit_times constants|trees

`constants` prints those of fitted_time.py. `trees` writes the file of learned_time.py. The trees
correct the constants, so fit them again after any change to those or to a feature.
"""

import sys
from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares
from sklearn.ensemble import GradientBoostingRegressor

from benchmarks.records import BACK_TO_BACK, IN_CONTEXT, read_records
from tiletune.kernels.sm90.fitted_time import Constants, Terms, fitted_us, terms_of
from tiletune.kernels.sm90.learned_time import TREES_FILE, Trees, features_of
from tiletune.search.replay.recorded_space import RecordedSpace

# Every fit starts from these, so that none inherits what the package's constants learned.
GUESS = Constants(
    *(2000, 200, 30, 400, 200, 2000, 20, 64, 40, 50, 8000, 1750, 3000),
    *(1, 1, 1, 1.5, 1, 0.5, 4, 4, *[0.03] * 8),
)
_SLOWEST_FITTED = 2.5
# The fast configs are the ones to rank.
_FOCUS = 8
# The share of a size's mean error that is forgiven, as it changes no ranking.
_FORGIVEN = 0.85
_PULL_TO_GUESS, _OUTLIER = 0.02, 0.03

_TREES, _DEPTH, LEARNING_RATE = 400, 6, 0.05
_SLOWEST_LEARNED, _LEARNING_FOCUS = 1.6, 6
# The back-to-back records are of an earlier kernel, but only they sample the whole space.
_BACK_TO_BACK_WEIGHT = 0.6


class Samples:
    def __init__(self, records: Sequence[RecordedSpace]) -> None:
        rows = []
        for size, record in enumerate(records):
            best_us = min(record.times_us.values())
            for index, time_us in record.times_us.items():
                if time_us < _SLOWEST_FITTED * best_us:
                    terms = terms_of(record.space.config(index).knobs, record.problem)
                    rows.append((size, time_us, (best_us / time_us) ** _FOCUS, *terms))
        self.columns = np.array(rows, float).T

    def fit(self) -> Constants:
        sizes, times_us, weights, *terms = self.columns
        sizes, guess = np.unique(sizes, return_inverse=True)[1], np.log(GUESS)

        def residuals(logs):
            errors = np.log(fitted_us(Terms(*terms), Constants(*np.exp(logs))) / times_us)
            means = np.bincount(sizes, errors * weights**2) / np.bincount(sizes, weights**2)
            misses = (errors - _FORGIVEN * means[sizes]) * weights
            return np.concatenate([misses, _PULL_TO_GUESS * (logs - guess)])

        found = least_squares(residuals, guess, loss="soft_l1", f_scale=_OUTLIER, max_nfev=30)
        return Constants(*np.exp(found.x).tolist())


def fit_trees(
    in_context: Sequence[RecordedSpace], back_to_back: Sequence[RecordedSpace], fit: Constants
) -> Trees:
    examples = [_examples(record, fit, True) for record in in_context]
    examples += [_examples(record, fit, False) for record in back_to_back]
    model = GradientBoostingRegressor(
        n_estimators=_TREES,
        max_depth=_DEPTH,
        learning_rate=LEARNING_RATE,
        max_features=0.25,
        subsample=0.7,
        min_samples_leaf=12,
        init="zero",
        random_state=0,
    ).fit(*map(np.concatenate, zip(*examples, strict=True)))
    return as_trees(model)


def as_trees(model: GradientBoostingRegressor) -> Trees:
    features, thresholds, leaves = zip(*map(_completed, model.estimators_[:, 0]), strict=True)
    return Trees(np.uint8(features), np.float32(thresholds), np.float16(leaves))


def _examples(record: RecordedSpace, fit: Constants, in_context: bool) -> tuple[np.ndarray, ...]:
    """Features, errors and weights. A size's mean error is left out, as it changes no ranking."""
    best_us = min(record.times_us.values())
    close = {i: us for i, us in record.times_us.items() if us < _SLOWEST_LEARNED * best_us}
    configs, times_us = map(record.space.config, close), np.array(list(close.values()))
    rows = np.float32([features_of(c.knobs, record.problem, fit, in_context) for c in configs])
    errors, weights = np.log(times_us / rows[:, 0]), (best_us / times_us) ** _LEARNING_FOCUS
    weights *= (1 if in_context else _BACK_TO_BACK_WEIGHT) / np.sqrt(weights.sum())
    return rows, errors - np.average(errors, weights=weights), weights


def _completed(estimator) -> tuple[list, list, np.ndarray]:
    """Below a leaf that comes early, every node is that leaf again."""
    tree, level, features, thresholds = estimator.tree_, [0], [], []
    for _ in range(_DEPTH):
        features += [max(0, tree.feature[node]) for node in level]
        thresholds += [tree.threshold[node] for node in level]
        children = [
            (n, side[n]) for n in level for side in (tree.children_left, tree.children_right)
        ]
        level = [node if child < 0 else child for node, child in children]
    return features, thresholds, LEARNING_RATE * tree.value[level, 0, 0]


if __name__ == "__main__":
    if sys.argv[1:] == ["constants"]:
        for name, value in Samples(read_records(BACK_TO_BACK)).fit()._asdict().items():
            print(f"{name}: float = {float(f'{value:.3g}'):g}")
    elif sys.argv[1:] == ["trees"]:
        trees = fit_trees(read_records(IN_CONTEXT), read_records(BACK_TO_BACK), Constants())
        np.savez_compressed(TREES_FILE, **trees._asdict())
    else:
        sys.exit(__doc__)
