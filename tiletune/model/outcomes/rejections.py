"""Which configs of a space the rules rejected, in about a byte for each."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tiletune.model.kernels.config import Config, KnobValue, index_of, knobs_at, make_config
from tiletune.model.outcomes.outcome import Failure, Rejection

# An id is a hash. With its first byte, finding one costs 1/256 of hashing the whole space.
ENTRY = np.dtype([("index", "<i8"), ("failure", "<u4"), ("id_byte", "u1")])


@dataclass(frozen=True, eq=False)
class Rejections:
    """It needs neither the family nor the rules, so it outlives a change in either."""

    family: str
    # The space: the values of each knob.
    values: Mapping[str, Sequence[KnobValue]]
    # The values that config ids leave out.
    defaults: Mapping[str, KnobValue]
    # Thousands of configs share each of these.
    failures: Sequence[Failure]
    # An ENTRY for each rejected config, in the order of the space.
    entries: NDArray[Any]

    @classmethod
    def of(
        cls,
        family: str,
        values: Mapping[str, Sequence[KnobValue]],
        defaults: Mapping[str, KnobValue],
        rejected: Iterable[Rejection],
    ) -> Self:
        numbers: dict[Failure, int] = {}
        entries = np.fromiter(
            (
                (index, numbers.setdefault(failure, len(numbers)), int(config_id[:2], 16))
                for index, config_id, failure in rejected
            ),
            ENTRY,
        )
        return cls(family, values, defaults, list(numbers), entries[np.argsort(entries["index"])])

    @classmethod
    def of_arrays(
        cls,
        family: str,
        values: Mapping[str, Sequence[KnobValue]],
        defaults: Mapping[str, KnobValue],
        failures: Sequence[Failure],
        *,
        indices: NDArray[np.intp],
        numbers: NDArray[np.intp],
        id_bytes: NDArray[np.uint8],
    ) -> Self:
        """As `of`, for ascending indices. `numbers` gives each one's place in `failures`."""
        used, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        entries = np.empty(len(indices), ENTRY)
        entries["index"], entries["id_byte"] = indices, id_bytes
        entries["failure"] = np.argsort(order)[places]
        return cls(family, values, defaults, [failures[each] for each in used[order]], entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[tuple[Config, Failure]]:
        for index, number, _ in map(np.void.item, self.entries):
            knobs = knobs_at(self.values, index)
            yield make_config(self.family, knobs, self.defaults), self.failures[number]

    def __getitem__(self, chosen: slice | NDArray[np.bool_]) -> Self:
        return replace(self, entries=self.entries[chosen])

    def counts(self) -> Counter[str]:
        """By rule."""
        counts: Counter[str] = Counter()
        for number, count in enumerate(np.bincount(self.entries["failure"]).tolist()):
            counts[self.failures[number].cause] += count
        return +counts

    def with_failure(self, test: Callable[[Failure], bool]) -> NDArray[np.bool_]:
        """A mask of those whose failure passes the test."""
        return np.take([test(each) for each in self.failures], self.entries["failure"]).astype(bool)

    def with_id(self, id_start: str) -> NDArray[np.bool_]:
        """A mask of those whose id starts with these hexadecimal digits."""
        first_bytes = [f"{byte:02x}".startswith(id_start[:2]) for byte in range(256)]
        mask: NDArray[np.bool_] = np.array(first_bytes)[self.entries["id_byte"]]
        if len(id_start) > 2:
            mask[mask] = [config.id.startswith(id_start) for config, _ in self[mask]]
        return mask

    def by_rules(self, rules: Collection[str]) -> Self:
        return self[self.with_failure(lambda failure: failure.cause in rules)]

    def of_config(self, config: Config) -> Self:
        """With that config alone, or with none."""
        index = index_of(self.values, {**self.defaults, **config.knobs})
        found = self[self.entries["index"] == index] if index is not None else self[:0]
        return found if any(each.id == config.id for each, _ in found) else self[:0]

    def without(self, others: Iterable["Rejections"]) -> Self:
        """Less the configs that any of the others has, whatever its space."""
        left = self
        for other in others:
            if (other.family, other.values.keys()) == (self.family, self.values.keys()):
                left = left[~np.isin(left._indices_in(other.values), other.entries["index"])]
        return left

    def _indices_in(self, values: Mapping[str, Sequence[KnobValue]]) -> NDArray[np.int64]:
        """In another space of the same knobs, or -1 for a config that is outside it."""
        digits, rest = {}, self.entries["index"]
        for name, own in reversed(list(self.values.items())):
            rest, digit = np.divmod(rest, len(own))
            places = {value: place for place, value in enumerate(values[name])}
            digits[name] = np.array([places.get(value, -1) for value in own], np.int32)[digit]
        indices, is_inside = np.zeros(len(self), np.int64), np.ones(len(self), bool)
        for name, theirs in values.items():
            indices = indices * len(theirs) + digits[name]
            is_inside &= digits[name] >= 0
        return np.where(is_inside, indices, -1)
