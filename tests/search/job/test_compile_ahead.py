from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from tests.support.stand_in import ScriptedFamily
from tiletune.db.records import Scope
from tiletune.kernels.space import Space
from tiletune.model.problems.problem import Problem
from tiletune.search.job.compile_ahead import CompileAhead
from tiletune.search.strategies.candidates import Candidates


@pytest.mark.parametrize(
    ("by_size", "tries_all", "expected"),
    [(True, True, [2, 2, 3, 3]), (True, False, []), (False, True, [])],
)
def test_idle_cores_compile_what_later_sizes_are_sure_to_need(by_size, tries_all, expected):
    family, compiled = ScriptedFamily(), []
    family.compiles_by_size = by_size
    job = SimpleNamespace(
        cpus=SimpleNamespace(size=8),
        gpus=SimpleNamespace(size=1),
        families={family.name: family},
        scope=lambda problem: Scope("sm90", problem.operation, problem),
        compile=lambda config, scope: compiled.append(scope.problem.m) or Future(),
    )
    sizes = [Problem(m, 8, 8) for m in (1, 2, 3)]
    ahead = CompileAhead(job, sizes)
    ahead.begin(sizes[0], Candidates(Space.of(family, {}), [0, 1], []), tries_all)
    ahead.top_up(compiling=5)
    assert not compiled
    ahead.top_up(compiling=0)
    assert compiled == expected
