"""Answers for a size that was never tuned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.db.engine.database import Location, database_path
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.problem import Problem
from tiletune.results.reproduce import tune_command
from tiletune.results.selection import Where
from tiletune.results.validity.wrong_results import has_failed, wrong_result_if_compiled


@dataclass(frozen=True)
class Prediction(Where):
    """A config that is predicted to be fast at a size that was never tuned.

    It passes the static rules for that size, but has not been run at it.

    Attributes:
        config_id: The config's id.
        family: Its kernel family.
        config: Its knobs.
        match: Always "predicted".
        time_us: Always None, since nothing was measured.
        tflops: Always None.
        drew_on: The measured problems that the prediction is based on, the most similar first.
        command: The command that would tune this size.
        shipped: Whether some of `drew_on` came with the package.
    """

    config_id: str
    family: str
    config: Mapping[str, KnobValue]
    match: Literal["predicted"]
    time_us: None
    tflops: None
    drew_on: Sequence[str]
    command: str
    shipped: bool


def predictions(
    outcomes: Outcomes,
    shipped: Outcomes,
    problem: Problem,
    models: Iterable[GpuModel],
    top: int,
    db: Location,
) -> dict[Scope, list[Prediction]]:
    """The predictions for each of these GPU models that has results to base them on."""
    # Imported here, so that a measured answer does not wait for the rules to load.
    from tiletune.results.prediction.prediction import nearest, predict, similar_sizes

    archs = {scope.gpu: scope.arch for each in (shipped, outcomes) for scope in each.scopes}
    found: dict[Scope, list[Prediction]] = {}
    for model in models:
        scope = Scope(archs[model], problem.operation, problem, model)
        own = {} if database_path(db) == SHIPPED else similar_sizes(outcomes, scope)
        known = nearest(problem, {**similar_sizes(shipped, scope), **own})
        if not known or problem.bytes > ARCHITECTURES[scope.arch].max_memory_bytes:
            continue
        ranked = predict(problem, scope.arch, known)
        sound = (
            config
            for config in ranked
            if not has_failed(outcomes, config, scope)
            if not wrong_result_if_compiled(outcomes, config, scope)
        )
        for config in islice(sound, top):
            prediction = Prediction(
                **vars(Where.of(scope)),
                config_id=config.id,
                family=config.family,
                config=config.knobs,
                match="predicted",
                time_us=None,
                tflops=None,
                drew_on=list(map(str, known)),
                command=tune_command(problem, db),
                shipped=not known.keys() <= own.keys(),
            )
            found.setdefault(scope, []).append(prediction)
    return found
