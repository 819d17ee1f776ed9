"""The winners of a user's kernel, as a module that their program imports."""

from collections.abc import Sequence

from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.kernels.user.knobs import python_setting
from tiletune.model.kernels.python_kernel import TRITON_OPTIONS
from tiletune.model.problems.problem import parse_shape
from tiletune.results.export.kernel.rendering import render
from tiletune.results.ranking import Result


def python_module(winners: Sequence[Result], db: Location) -> str:
    with reading_outcomes(db) as outcomes:
        builds = outcomes.builds(None, winners[0].config_id)
        is_triton = any(each.build.compiler.startswith("Triton") for each in builds)
    is_batched = any(each.batch != 1 for each in winners)

    def sizes(winner: Result) -> tuple[int, ...]:
        extents = filter(None, parse_shape(str(winner.shape), None))
        return (*extents, winner.batch or 1) if is_batched else tuple(extents)

    names = [*"mnk"[: len(sizes(winners[0])) - is_batched], *(["batch"] if is_batched else [])]
    return render(
        "winners.py",
        kernel=winners[0].family,
        gpu=winners[0].gpu,
        is_triton=is_triton,
        names=names,
        knobs=tuple(winners[0].config),
        options=TRITON_OPTIONS,
        entries=[
            (sizes(each), python_setting(each.config, is_triton), each)
            for each in sorted(winners, key=sizes)
        ],
    )
