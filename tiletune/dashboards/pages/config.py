"""The page of one config: its outcome, resources, source, history and pictures."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Response

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.dashboards.pages.config_parts import pictures_of
from tiletune.dashboards.pages.page import Page, ProblemNumber
from tiletune.dashboards.questions import Question
from tiletune.dashboards.views.config_history import MAX_EVENTS, config_history
from tiletune.db.engine.database import Location
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.timed_scopes import scopes_of_config
from tiletune.db.records import Scope
from tiletune.kernels import FAMILIES, family_of
from tiletune.kernels.family import Family
from tiletune.model.errors import NotFoundError
from tiletune.model.kernels.chain import Chain
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import Launch
from tiletune.model.problems.kinds import baseline_of
from tiletune.results.export.kernel.exporting import source_formats
from tiletune.results.failures.why import Explanation, why
from tiletune.results.naming import config_by_id, holder_of
from tiletune.results.selection import Where, keywords_of
from tiletune.results.winners import first_won

router = APIRouter()

Window = Literal["16x16", "64x32"]


class ConfigQuery(Question):
    # The number of a scope. By default one that the config wins, or else `why` chooses.
    problem: ProblemNumber | None = None
    operand: Literal["A", "B"] = "A"
    window: Window = "16x16"


@router.get("/configs/{config_id}")
def config(page: Page, config_id: str, asked: Annotated[ConfigQuery, Query()]) -> Response:
    is_shipped = asked.problem < 0 if asked.problem else holder_of(config_id, page.db) == SHIPPED
    with page.reading(is_shipped) as outcomes:
        try:
            found = config_by_id(outcomes, config_id, page.db)
        except NotFoundError:
            raise NotFoundError(f"there is no config {config_id}") from None
        history = config_history(outcomes, found)
        if asked.problem:
            scope: Scope | None = page.scope(outcomes, asked.problem)
        else:
            scope = first_won(outcomes, [found], scopes_of_config(outcomes, found.id))
        if scope and not _could_run(family_of(outcomes, found.family, scope), scope):
            raise NotFoundError(
                f"config {found.id} is of another kernel than problem {asked.problem}"
            )
        answer = _explain(found.id, scope, page.db)
        likely = ([scope] if scope else []) + [entry.outcome.scope for entry in history]
        scope = _scope_of(answer, likely + outcomes.scopes) if answer else next(iter(likely), None)
        if scope is None:
            raise NotFoundError(f"config {found.id} has no outcome")
        family = family_of(outcomes, found.family, scope)
        description = family.description(found, scope)
    kernel = family.cuda_kernel(found, scope.arch, scope.operation)
    served = page.service.kernels.get(family.name, family)
    return page.render(
        "config.html",
        config=found,
        scope=scope,
        answer=answer,
        is_described=bool(family.refusal(scope.operation) or (description and any(description))),
        meanings={knob.name: knob.meaning for knob in family.knobs},
        threads=kernel.launch.threads if kernel else None,
        architecture=ARCHITECTURES.get(scope.arch),
        history=history,
        history_is_cut=len(history) == MAX_EVENTS,
        sources=served.sources(found, scope.arch, scope.operation),
        formats=source_formats(scope.operation) if kernel and family.name in FAMILIES else [],
        chain=kernel.launch if kernel and isinstance(kernel.launch, Chain) else None,
        is_swapped=bool(kernel and description and _is_swapped(kernel.launch, description)),
        baseline=baseline_of([scope.operation.kind]),
        view=asked,
        windows=get_args(Window),
        pictures=pictures_of(description, asked.operand, asked.window) if description else [],
    )


def _is_swapped(launch: Launch, description: Description) -> bool:
    """Fitted tiles, packed weights and the GEMMs of a chain all have the weights as operand A."""
    return bool(launch.least_tile_rows or description.packed_a_bytes or isinstance(launch, Chain))


def _could_run(family: Family, scope: Scope) -> bool:
    return family.serves(scope.operation) and scope.arch in family.archs


def _explain(config_id: str, scope: Scope | None, db: Location) -> Explanation | None:
    """Returns None if the config has no current outcome."""
    try:
        return why(config_id, db=db, **keywords_of(scope) if scope else {})
    except NotFoundError:
        return None


def _scope_of(answer: Explanation, scopes: list[Scope]) -> Scope | None:
    """Finds the scope of the outcome that `why` chose, which may differ from the one asked for."""
    for scope in scopes:
        where = Where.of(scope)
        if (where.problem, where.gpu) == (answer.problem, answer.gpu):
            return scope
    return None
