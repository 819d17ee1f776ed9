"""The table of winners, as its page shows it and as its CSV file holds it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from math import inf
from statistics import geometric_mean
from typing import Any, Literal, NamedTuple, TypeVar

from tiletune.cute.hardware.roofline import roofline_us
from tiletune.dashboards.questions import OnGpu, Paged
from tiletune.db.engine.database import Location
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.finals import likely_winning_times
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.queries.timed_scopes import scopes_with_energy, timed_scopes
from tiletune.db.records import Scope
from tiletune.model.errors import NotFoundError
from tiletune.model.outcomes.objective import TIME
from tiletune.model.problems.kinds import baseline_of
from tiletune.model.problems.kinds.dense import Dense
from tiletune.results.best import leaderboard
from tiletune.results.prediction.predicted import Prediction
from tiletune.results.ranking import Result, Verdict, ranking_of_any_age
from tiletune.results.selection import Where
from tiletune.results.winners import top_results

Item = TypeVar("Item")
Column = Literal["shape", "gpu", "time_us", "tflops", "cublas_us", "vs_cublas", "vs_roofline"]


class WinnerQuery(Paged, OnGpu):
    sort: Column = "shape"
    order: Literal["ascending", "descending"] = "ascending"
    objective: Literal["time", "energy"] = "time"
    # Only the shipped results, or only the server's own. By default, what `best` answers.
    shipped: bool | None = None


class Winner(NamedTuple):
    # Of its problem. It is negative for a shipped one.
    number: int
    scope: Scope
    result: Result


class Winners(NamedTuple):
    rows: Sequence[Winner] = ()
    # The sizes on all pages.
    total: int = 0
    predicted: Sequence[Prediction] = ()


class Standing(NamedTuple):
    baseline: str
    # A user's kernel, or "" for the built-in ones.
    kernel: str
    mean_ratio: float
    verdicts: Counter[Verdict | None]


def standings(rows: Iterable[Winner]) -> list[Standing]:
    """One for each baseline and each user's kernel, since a mean across those would say nothing."""
    groups: defaultdict[tuple[str, str], list[tuple[float, Verdict | None]]] = defaultdict(list)
    for _, scope, each in rows:
        if each.vs_cublas and each.match == "measured":
            names = baseline_of([each.kind]), scope.operation.kernel or ""
            groups[names].append((each.vs_cublas, each.verdict))
    return [
        Standing(*names, geometric_mean(r for r, _ in group), Counter(v for _, v in group))
        for names, group in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]


def find_winners(db: Location, asked: WinnerQuery, page: slice) -> Winners:
    if asked.shipped:
        db = SHIPPED
    with reading_outcomes(db) as outcomes:
        timed = set(timed_scopes(outcomes))
        ranked = timed if asked.objective == TIME else set(scopes_with_energy(outcomes))
        scopes = [each for each in asked.selection.within(db).scopes(outcomes) if each in ranked]
        # Energy is never predicted, and the shipped results have none.
        if asked.shipped is False or asked.objective != TIME or (scopes and not asked.shape):
            return _page_of_winners(outcomes, scopes, asked, page, db)
        rows = _winners_of(outcomes, scopes, asked, db)
    # A size's own rows may be of other types than the one that `best` answers for.
    try:
        questions = _questions(db, asked)
        answers = [each for question in questions for each in leaderboard(db=db, **question)]
    except NotFoundError:
        if not timed and db != SHIPPED:
            # A new database names no GPU model, and the command points to the shipped results.
            return find_winners(SHIPPED, asked, page)
        answers = []
    if db != SHIPPED:
        rows += _shipped_rows([a for a in answers if isinstance(a, Result) and a.shipped])
    predicted = [each for each in answers if isinstance(each, Prediction)]
    return Winners(_in_order(rows, asked)[page], len(rows), predicted)


def _questions(db: Location, asked: WinnerQuery) -> list[dict[str, Any]]:
    """For a kind other than dense, one for each tuned layer that has the size's N and K.

    The form has no field for a kind's options, and their defaults are those of no real layer.
    """
    if not asked.shape or asked.kind in (None, Dense.kind):
        return [asked.filters]
    widths = asked.selection.problem.extents[1:]
    of_any_size = asked.model_copy(update={"shape": None}).selection
    layers = []
    for location in (db, SHIPPED):
        with reading_outcomes(location) as outcomes:
            problems = [scope.problem for scope in of_any_size.scopes(outcomes)]
        layers += [each.operation for each in problems if each and each.extents[1:] == widths]
    questions = [{**asked.filters, **layer.settings} for layer in dict.fromkeys(layers)]
    # A link may give the options of a layer that was never tuned.
    options = {name for name, value in asked.variant.items() if value is not None}
    return questions or ([asked.filters] if options - {"kind", "dtype"} else [])


def _page_of_winners(
    outcomes: Outcomes, scopes: list[Scope], asked: WinnerQuery, page: slice, db: Location
) -> Winners:
    if asked.objective != TIME or len(scopes[page]) == len(scopes):
        rows = _winners_of(outcomes, scopes, asked, db)
        return Winners(_in_order(rows, asked)[page], len(rows))
    # Checking a winner's source takes long, so only the page's sizes are ranked.
    if asked.sort in ("shape", "gpu"):
        scopes.sort(key=lambda s: _place(s, asked.sort), reverse=asked.order == "descending")
    else:
        scopes = _by_figure(scopes, _likely_figures(outcomes, scopes, asked.sort).get, asked)
    rows = _winners_of(outcomes, scopes[page], asked, db)
    return Winners(_in_order(rows, asked), len(scopes))


def _likely_figures(
    outcomes: Outcomes, scopes: list[Scope], column: Column
) -> dict[Scope, float | None]:
    """Of each size's winner, as long as an edit has not made only some of its timings stale."""
    # A user's constraints and baseline bear on the ranking too.
    built_in = [scope for scope in scopes if not scope.operation.kernel]
    times = likely_winning_times(outcomes.connection, outcomes.scope_list, built_in)
    outcomes.prefetch_finals(others := [scope for scope in scopes if scope not in times])
    for scope in others:
        if winner := next(ranking_of_any_age(outcomes, scope), None):
            result = winner.result()
            times[scope] = result.time_us, result.cublas_us
    return {scope: _figure(scope, column, *each) for scope, each in times.items()}


def _figure(scope: Scope, column: Column, time_us: float, cublas_us: float | None) -> float | None:
    assert scope.problem and scope.gpu
    match column:
        case "tflops":
            return scope.problem.tflops(time_us)
        case "cublas_us":
            return cublas_us
        case "vs_cublas":
            return (cublas_us or 0) / time_us
        case "vs_roofline":
            return (roofline_us(scope.problem, scope.arch, scope.gpu) or 0) / time_us
    return time_us


def _winners_of(
    outcomes: Outcomes, scopes: Collection[Scope], asked: WinnerQuery, db: Location
) -> list[Winner]:
    ids = outcomes.scope_list.ids
    found = top_results(outcomes, scopes, 1, db, objective=asked.objective)
    return [
        Winner(-ids[scope] if result.shipped else ids[scope], scope, result)
        for scope, (result,) in found.items()
    ]


def _shipped_rows(results: Sequence[Result]) -> list[Winner]:
    if not results:
        return []
    with reading_outcomes(SHIPPED) as shipped:
        known = shipped.scope_list.ids
    scopes = {(Where.of(scope).problem, Where.of(scope).gpu): scope for scope in known}
    placed = ((scopes[result.problem, result.gpu], result) for result in results)
    return [Winner(-known[scope], scope, result) for scope, result in placed]


def _in_order(rows: list[Winner], asked: WinnerQuery) -> list[Winner]:
    column = asked.sort
    if column in ("shape", "gpu"):
        descending = asked.order == "descending"
        return sorted(rows, key=lambda row: _place(row.scope, column), reverse=descending)
    return _by_figure(rows, lambda row: getattr(row.result, column), asked)


def _by_figure(
    items: list[Item], figure_of: Callable[[Item], float | None], asked: WinnerQuery
) -> list[Item]:
    """A size that has nothing in the column comes last, in either direction."""
    sign = -1 if asked.order == "descending" else 1
    return sorted(items, key=lambda item: sign * (figure_of(item) or 0) or inf)


def _place(scope: Scope, column: Column) -> Any:
    problem, gpu = scope.problem, scope.gpu
    assert problem and gpu
    operation = problem.operation
    # Dense GEMMs come first, and then each other layer with all its counts of tokens.
    is_dense = operation.kind == Dense.kind
    layer = () if is_dense else (operation.kind, problem.extents[1:], str(operation))
    by_size = layer, problem.extents, problem.batch, str(operation)
    return (by_size, gpu.name) if column == "shape" else (gpu.name, by_size)
