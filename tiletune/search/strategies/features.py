"""Encodes the candidates as feature vectors for the surrogate model."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.family import CostFactor
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.problem import Problem
from tiletune.search.strategies.candidates import Candidates

Floats = NDArray[np.floating]

_NUMBER = re.compile(r"[0-9]{1,18}")
_REAL = re.compile(r"-?[0-9]{1,18}(\.[0-9]*)?(e[-+]?[0-9]{1,2})?")
# A knob with more text values than this is binary-encoded, and not one-hot.
_MOST_CATEGORIES = 8
_MOST_PARTS = 6


def features_of(candidates: Candidates) -> Floats:
    """A row for each candidate. Every column varies, within 0 to 1."""
    columns = []
    for digits, values in zip(candidates.rows.T, candidates.space.values.values(), strict=True):
        present = np.bincount(digits, minlength=len(values)) > 0
        for column in _columns(values):
            if spread := np.ptp(column[present]):
                scaled = (column - column[present].min()) / spread
                columns.append(scaled.astype(np.float32)[digits])
    # Column-major storage makes the distances to all candidates quick to compute.
    return np.stack(columns).T if columns else np.zeros((len(candidates.indices), 1))


def _columns(values: Sequence[KnobValue]) -> list[Floats]:
    texts = list(map(str, values))
    if all(map(_REAL.fullmatch, texts)):
        return _ordered(list(map(float, texts)))
    # Texts of one pattern, such as 2x1, (64,32) or Swizzle<3,3,3>, are encoded by their numbers.
    parts = [list(map(float, _NUMBER.findall(text))) for text in texts]
    if len({_NUMBER.sub("0", text) for text in texts}) == 1 and len(parts[0]) <= _MOST_PARTS:
        return [column for part in zip(*parts, strict=True) for column in _ordered(part)]
    places = np.arange(len(values))
    if 2 < len(values) <= _MOST_CATEGORIES:
        return [(places == place).astype(float) for place in places]
    return [(places >> bit & 1).astype(float) for bit in range((len(values) - 1).bit_length())]


def _ordered(numbers: Sequence[float]) -> list[Floats]:
    """Encodes sizes by their logarithm, plus a flag for powers of two, which hardware favours."""
    values = np.array(numbers)
    if values.min() <= 0:
        return [np.unique(values, return_inverse=True)[1].astype(float)]
    logarithms = np.log2(values)
    if len(set(numbers)) <= 4:
        return [logarithms]
    return [logarithms, (logarithms % 1 == 0).astype(float)]


def estimates_us(candidates: Candidates, problem: Problem, arch: str) -> Floats | None:
    """The family's `estimate_us` of every candidate."""
    factors = candidates.space.family.cost_factors
    each = (_values_of(factor, candidates, problem, arch) for factor in factors)
    return prod(each, start=np.ones(len(candidates.indices))) if factors else None


def _values_of(factor: CostFactor, candidates: Candidates, problem: Problem, arch: str) -> Floats:
    values, rows = candidates.space.values, candidates.rows
    read = [list(values).index(name) for name in factor.reads]
    settings = np.ravel_multi_index(rows.T[read], [candidates.space.radices[i] for i in read])
    _, examples, places = np.unique(settings, return_index=True, return_inverse=True)
    configs = map(candidates.knobs, examples)
    return np.array([factor.value(knobs, problem, arch) for knobs in configs])[places]
