import pytest

import tiletune
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.model.outcomes.outcome import Failure, Status

SOUND, FAULTY, UNRUN = (SM90.config(cta_group=group) for group in (1, 2, 3))
TOO_DEEP = SM90.config(stages=8)
SPILLING = SM90.config(atom_layout="1x1x1")
MARKUP = "It wrote [red]x[/red] :smile: to a[/0]."


@pytest.fixture(autouse=True)
def two_jobs(db):
    with made_up_job(db) as job:
        job.rejected(TOO_DEEP)
        job.rejected(SM90.config(stages=9), rules_edition="older")
        for config in (SOUND, FAULTY, UNRUN):
            job.compiled(config)
        job.measured(SOUND, 10)
        job.measured(SPILLING, 100)
        job.failed(FAULTY, Failure(Status.FAULT, "cudaErrorIllegalAddress", MARKUP, "mend it"))
    with made_up_job(db, "8x8x8") as job:
        job.measured(FAULTY, 5)


def listed(cli, db, *options):
    return [f["config_id"] for f in cli("failures", "--db", db, "--json", *options).json]


def test_failures_are_filtered(cli, db):
    assert listed(cli, db) == [FAULTY.id, TOO_DEEP.id]
    assert listed(cli, db, "--status", "Rejected") == [TOO_DEEP.id]
    assert listed(cli, db, "--shape", "8x8x8") == [TOO_DEEP.id]
    assert listed(cli, db, "--limit", 1) == [FAULTY.id]
    assert listed(cli, db, "--job", 2) == []
    assert len(listed(cli, db, "--job", 1)) == 3
    assert cli("failures", "--job", 3, "--db", db).status == 1


@pytest.mark.parametrize("command", [["failures"], ["why", FAULTY.id]])
def test_reasons_stay_text(cli, db, command):
    assert MARKUP in cli(*command, "--db", db).out


def test_why_a_rejection(cli, db):
    answer = cli("why", TOO_DEEP.id[:8].upper(), "--db", db, "--json").json
    assert (answer["status"], answer["cause"]) == ("rejected", "shared-memory")
    assert "409,728 B" in answer["reason"]
    assert answer["fix"].startswith("stages = 4")


def test_why_prefers_a_failure_unless_a_shape_is_named(db):
    assert tiletune.why(FAULTY.id, db=db).status == "fault"
    assert tiletune.why(FAULTY.id, db=db).elsewhere[0]["shape"] == "8x8x8"
    assert tiletune.why(FAULTY.id, shape="8x8x8", db=db).status == "ok"
    assert tiletune.why(FAULTY.id, shape="9x9x8", db=db).status == "compiled"


def test_why_a_slow_config(cli, db):
    answer = tiletune.why(SPILLING.id, shape=SHAPE, db=db)
    assert (answer.status, answer.evidence["rank"]) == ("ok", 2)
    assert SOUND.id in answer.reason
    assert "warning  register-spill" in cli("why", SPILLING.id, "--db", db).out


def test_why_an_unknown_config(cli, db):
    assert cli("why", SM90.config(cta_group=99).id, "--db", db).status == 1


def test_jobs_count_their_own_outcomes(cli, db):
    second, first = cli("jobs", "--db", db, "--json").json
    assert (second["job"], second["state"], second["counts"]["ok"]) == (2, "done", 1)
    counts = {status: count for status, count in first["counts"].items() if count}
    assert counts == {"rejected": 2, "compiled": 1, "fault": 1, "ok": 2}
    assert "8x8x8" in cli("jobs", "--db", db).out


def test_why_gives_the_nearest_working_config_and_flags_a_gap(cli, db):
    answer = tiletune.why(FAULTY.id, db=db)
    assert (answer.stage, answer.rule_gap) == ("run", True)
    assert (answer.nearest.config_id, answer.nearest.changes) == (SOUND.id, {"cta_group": 1})
    assert "--set cta_group=2 " in answer.reproduce
    assert "- cta_group=2\n  + cta_group=1" in cli("why", FAULTY.id, "--db", db).out


def test_why_a_config_that_was_never_tried(cli, db):
    untried = cli("why", "--set", "cta_group=99", "--shape", SHAPE, "--db", db, "--json").json
    assert (untried["status"], untried["nearest"]["config_id"]) == ("untried", SOUND.id)
    assert "It passes the rules" in untried["reason"]
    assert "shared-memory would reject it" in tiletune.why(knobs={"stages": 20}, db=db).reason
    assert tiletune.why(knobs={"cta_group": 2}, db=db).status == "fault"
    assert (
        cli("why", "--db", db).status == cli("why", "--set", "stages=1,2", "--db", db).status == 2
    )


def test_the_summary_puts_rejections_last(cli, db):
    fault, rejected = cli("failures", "--summary", "--shape", SHAPE, "--db", db, "--json").json
    assert fault["condition"] == [{"knob": "cta_group", "relation": "=", "value": 2}]
    assert (fault["rule_gaps"], fault["working"], rejected["cause"]) == (1, 2, "shared-memory")
    assert "It has cta_group = 2" in cli("failures", "--summary", "--shape", SHAPE, "--db", db).out
