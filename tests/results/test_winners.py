"""The short cuts through a ranking give what reading it would."""

import random
from dataclasses import replace

import pytest
from sqlalchemy import event

import tiletune
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine.database import reading
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.queries.timed_scopes import timed_scopes
from tiletune.model.outcomes.outcome import Status
from tiletune.results import winners as winners_module
from tiletune.results.failures import neighbours
from tiletune.results.ranking import ranking_down_to, ranking_with_stale
from tiletune.results.winners import top_results

CONFIGS = [SM90.config(cta_group=group) for group in range(1, 9)]


def made_up_history(job, draw):
    tried = draw.sample(CONFIGS, draw.randint(1, len(CONFIGS)))
    version = draw.choice([None, None, None, "older"])
    with job.writer.batch():
        for config in tried:
            job.measured(config, draw.randint(10, 16), version)
        if draw.random() < 0.6:
            job.final((12,), {config: draw.randint(10, 16) for config in tried[:3]})
        if draw.random() < 0.3:
            job.failed(draw.choice(tried), FAULT)


@pytest.fixture(autouse=True)
def read_finalists_lazily(monkeypatch):
    monkeypatch.setattr(winners_module, "_FEW_SCOPES", 0)


def test_winners_and_ranks(any_db):
    draw = random.Random(0)
    for size in [*range(1, 9), *range(1, 6)]:
        with made_up_job(any_db, (size, 8, 8)) as job:
            made_up_history(job, draw)
    tiletune.withdraw(10, db=any_db)
    with reading(any_db) as connection:
        outcomes = Outcomes(connection)
        scopes = outcomes.scopes[:-1]
        ranked = {s: entries for s in scopes if (entries := list(ranking_with_stale(outcomes, s)))}
        timed = [scope for scope in outcomes.scopes if list(outcomes.measurements([scope]))]
        assert timed_scopes(outcomes) == timed
        winners = top_results(outcomes, scopes, 1, any_db)
        assert list(winners) == list(ranked)
        for scope, entries in ranked.items():
            assert [replace(each, command=None) for each in winners[scope]] == [entries[0].result()]
            for place, entry in enumerate(entries):
                assert ranking_down_to(outcomes, entry.measurement) == entries[: place + 1]


def test_the_winners_of_more_sizes_cost_no_more_queries(db):
    def count_queries():
        queries = []
        with reading(db) as connection:
            outcomes = Outcomes(connection)
            scopes = outcomes.scopes
            event.listen(connection, "before_cursor_execute", lambda *_: queries.append(1))
            found = top_results(outcomes, scopes, 1, db)
        assert {each.time_us for (each,) in found.values()} == {11}
        return len(queries)

    counts = []
    for size in range(1, 9):
        configs = [SM90.config(cta_group=3 * size + place) for place in range(3)]
        with made_up_job(db, (size, 8, 8)) as job:
            for config in configs:
                job.measured(config, 10)
            job.final((12,), dict(zip(configs, (10, 11, 12), strict=True)))
        with made_up_job(db, (size, 16, 8)) as job:
            job.failed(configs[0], replace(FAULT, status=Status.WRONG_RESULT))
        counts.append(count_queries())
    # The sizes that have only a wrong result have no final, and cost one query each.
    assert [count - size for size, count in enumerate(counts)][4:] == [counts[4] - 4] * 4


def test_a_neighbour_one_knob_away_is_found_among_any_number(db, monkeypatch):
    monkeypatch.setattr(neighbours, "_ELSEWHERE", 1)
    with made_up_job(db, SHAPE) as job:
        job.measured(SM90.config(stages=3), 99)
    for size in range(1, 4):
        with made_up_job(db, (size, 8, 8)) as job:
            job.measured(SM90.config(stages=3, cta_group=99), 1)
    assert tiletune.why(knobs={"stages": 20}, db=db).nearest.changes == {"stages": 3}
