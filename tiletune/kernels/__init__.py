"""The kernel families, by name."""

from typing import TYPE_CHECKING

from tiletune.db.records import Scope
from tiletune.kernels.experts.family import ExpertsFamily, GroupedFamily
from tiletune.kernels.family import Family
from tiletune.kernels.sm80.family import Sm80Family
from tiletune.kernels.sm90.family import Sm90Family
from tiletune.kernels.sm90_mixed.family import Sm90MixedFamily
from tiletune.kernels.user.recorded import RecordedFamily
from tiletune.model.errors import InputError, one_of
from tiletune.model.problems.operation import Operation
from tiletune.model.registry import Plugins, Registry

if TYPE_CHECKING:
    # Workers import this module, and must not load the database code.
    from tiletune.db.queries.outcomes import Outcomes

# The first one that can serve a job is its default.
_BUILT_IN = Sm90Family(), Sm80Family(), Sm90MixedFamily(), ExpertsFamily(), GroupedFamily()
FAMILIES = Registry[Family](
    {family.name: family for family in _BUILT_IN},
    Plugins("tiletune.families"),
)


def families_for(operation: Operation, name: str | None = None) -> list[Family]:
    """The families for this kind of problem, or only the one that is named."""
    if name is None:
        if found := [family for family in FAMILIES.values() if family.serves(operation)]:
            return found
        raise InputError(f"no family is installed for the {operation.kind} kind")
    family = FAMILIES[one_of("family", name, FAMILIES)]
    if not family.serves(operation):
        raise InputError(f"the {family.name} family is for the {family.kind} kind: see --kind")
    return [family]


def family_of(outcomes: "Outcomes", name: str, scope: Scope) -> Family:
    """The family of a stored config. No question runs a user's code, so theirs is a record."""
    loaded = outcomes.families.get(name) or FAMILIES.get(name)
    return loaded or RecordedFamily(outcomes, name, scope)
