"""What finalists are ranked by."""

from tiletune.model.errors import one_of

TIME, ENERGY = OBJECTIVES = "time", "energy"


def check_objective(given: str) -> str:
    return one_of("objective", given, OBJECTIVES)
