"""Learns from a compiler's figures which configs will run out of shared memory."""

from math import log

import numpy as np

from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import OUT_OF_SHARED_MEMORY, Build, Failure
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.features import features_of

_FEWEST_FIGURES = 6
# The weight that pulls each knob's effect towards none, so that few figures mark few configs.
_RIDGE = 0.02
# A config is marked if it is over the limit by this share, and by twice the fit's usual error.
_MARGIN = 0.05
_REFIT_GROWTH = 1.25


class SharedMemoryModel:
    """Shared memory is nearly a product of knobs, so its logarithm is fitted as a linear one."""

    def __init__(self) -> None:
        self._bytes: dict[Config, int] = {}
        self._limit = 0
        self._marked: Candidates | None = None
        self._refit_at = 0.0

    def learn(self, config: Config, outcome: object) -> None:
        if isinstance(outcome, Build) and outcome.shared_bytes:
            self._bytes[config] = outcome.shared_bytes
        elif isinstance(outcome, Failure) and outcome.cause == OUT_OF_SHARED_MEMORY:
            required, limit = (outcome.evidence.get(name) for name in ("required", "limit"))
            if isinstance(required, int) and isinstance(limit, int):
                self._bytes[config], self._limit = required, limit

    def mark(self, candidates: Candidates) -> None:
        """Sets `too_large`, once any config has run out."""
        if not self._limit or (candidates is self._marked and len(self._bytes) < self._refit_at):
            return
        self._marked, self._refit_at = candidates, len(self._bytes) * _REFIT_GROWTH
        places = ((candidates.position(config), size) for config, size in self._bytes.items())
        known = {position: log(size) for position, size in places if position is not None}
        if len(known) < _FEWEST_FIGURES:
            return
        features, figures = features_of(candidates), np.array(list(known.values()))
        centred = features - features[list(known)].mean(axis=0)
        seen = centred[list(known)]
        ridge = _RIDGE * np.eye(features.shape[1])
        slopes = np.linalg.solve(seen.T @ seen + ridge, seen.T @ (figures - figures.mean()))
        expected = centred @ slopes + figures.mean()
        error = np.std(expected[list(known)] - figures)
        candidates.too_large = expected > log(self._limit) + _MARGIN + 2 * error
