from dataclasses import replace

import pytest

from tiletune.cuda.discovery import find_gpus
from tiletune.cuda.monitor import Monitor
from tiletune.model.problems.problem import Problem

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


@pytest.mark.parametrize("shape", ["1024x1024x1024", "4096x4096x4096"])
def test_the_energy_of_a_config_is_plausible_and_repeats(bench, build_for, shape):
    monitor = Monitor(find_gpus()[0])
    if not monitor.counts_energy():
        pytest.skip("NVML has no energy counter here")
    bench.prepare(problem := Problem.parse(shape), seed=0)
    runnable = build_for("sm90", problem, {})
    assert bench.recheck(runnable).in_context
    twins = [replace(runnable, config_id=name) for name in "ab"]
    finals = [bench.final(twins, read_watts=monitor.mean_watts) for _ in range(2)]
    ours = [timing for final in finals for timing in final.timings.values()]
    joules = [timing.energy_j for timing in ours]
    print(f"{shape}: {joules} J, cuBLAS {[final.cublas.energy_j for final in finals]} J")
    for timing in (*ours, *(final.cublas for final in finals)):
        watts = 1e6 * timing.energy_j / timing.median_us
        assert 30 < watts < 1.5 * monitor.conditions().power_limit_w
        assert 0.2 < timing.back_to_back_us / timing.median_us < 2
    assert max(joules) < 1.03 * min(joules)
