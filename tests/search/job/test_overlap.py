"""Work that a job does ahead of its turn. The GPU is a stand-in, and its times are made up."""

from threading import Event

import pytest

import tiletune
from tests.support import stand_in
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.search.job import all_sizes, screener, size_start, workers
from tiletune.search.job.size_start import SizeStarts

SHAPES = "256x256x256", "256x256x320", "256x256x384", "256x256x448"
ONE_BINARY = {
    **{"tile_m": [64], "tile_n": [64], "tile_k": [64], "stages": [4], "atom_layout": ["1x1x1"]},
    **{"cluster": ["1x1"], "schedule": ["cooperative"], "split_k": [1], "swizzle": ["128B"]},
    **{"swap_ab": ["no"], "l2_policy": ["normal"], "cta_group": [1], "prefetch": [2, 4]},
}


@pytest.fixture
def tune(shared_ray, monkeypatch, tmp_path, db):
    stand_in.install(monkeypatch, tmp_path)
    return lambda *shapes, **options: tiletune.tune(*shapes, knobs=ONE_BINARY, db=db, **options)


@pytest.mark.parametrize(
    ("trials", "expected"),
    [
        (4, "open 0, open 1, search 0, open 2, search 1, open 3, search 2, search 3"),
        (17, "open 0, search 0, open 1, search 1, open 2, search 2, open 3, search 3"),
    ],
)
def test_short_searches_are_opened_two_sizes_ahead(tune, monkeypatch, trials, expected):
    events, starts_of, search = [], size_start.starts_of, all_sizes._search

    def opening(candidates, problem, *rest):
        events.append(f"open {SHAPES.index(problem.shape)}")
        return starts_of(candidates, problem, *rest)

    def searching(job, scope, *rest):
        events.append(f"search {SHAPES.index(scope.problem.shape)}")
        search(job, scope, *rest)

    monkeypatch.setattr(size_start, "starts_of", opening)
    monkeypatch.setattr(all_sizes, "_search", searching)
    assert all(result.best for result in tune(*SHAPES, trials=trials).results)
    assert ", ".join(events) == expected


def test_the_final_does_not_wait_for_the_next_sizes_opening(tune, monkeypatch):
    final, finals, has_begun, seen = GpuWorker.final, [], Event(), []

    def noting(*arguments):
        finals.append(arguments)
        has_begun.set()
        return final(*arguments)

    monkeypatch.setattr(GpuWorker, "final", noting)
    monkeypatch.setattr(SizeStarts, "during_final", lambda _: seen.append(has_begun.wait(60)))
    assert tune(SHAPES[0], trials=4).results[0].best
    assert seen == [True] and len(finals) == 1


def test_the_first_space_is_screened_once_while_ray_starts(tune, monkeypatch, tmp_path):
    expected = tiletune.tune(SHAPES[0], knobs=ONE_BINARY, trials=4, db=tmp_path / "other.db")
    local_ray = workers.local_ray

    def as_if_it_were_new(cpus, before_start):
        before_start()
        return local_ray(cpus)

    monkeypatch.setattr(workers, "local_ray", as_if_it_were_new)
    monkeypatch.setattr(screener, "screen_space", None)
    report = tune(SHAPES[0], trials=4)
    assert (report.counts, report.results[0].valid) == (expected.counts, expected.results[0].valid)
