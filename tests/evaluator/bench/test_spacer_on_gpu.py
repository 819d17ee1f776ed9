from statistics import median

import pytest

from tiletune.evaluator.bench.timer import time_interleaved
from tiletune.model.problems.problem import Problem

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


def test_the_spacer_in_context_takes_what_it_takes_alone(bench):
    bench.prepare(Problem.parse("256x256x256"), seed=0)
    spacer = bench.spacer
    assert 0.3 < spacer.own_us < 20
    samples = time_interleaved(bench.stream, {"spacer": bench.replay([spacer.call])}, 9)
    assert median(samples["spacer"]) == pytest.approx(spacer.own_us, rel=0.5)


@pytest.mark.parametrize("shape", ["8x8x8", "1024x1024x1024"])
def test_both_kinds_of_time_are_positive_and_alike(bench, build_for, shape):
    bench.prepare(problem := Problem.parse(shape), seed=0)
    calls = bench.calls(bench.load(build_for("sm90", problem, {})))
    calls[0]()
    graphs = {"in context": bench.replay(calls), "plain": bench.replay(calls, back_to_back=True)}
    samples = time_interleaved(bench.stream, graphs, 9)
    assert min(samples["in context"]) > 0
    assert 0.3 < median(samples["in context"]) / median(samples["plain"]) < 5
