"""A job's page against the job's own report. Its GPU is a STAND-IN."""

import tiletune
from tests.support import stand_in
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.dashboards.views.job_sizes import job_sizes
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.kernels.space import Space
from tiletune.results.jobs import Job, find_job

TOO_SHORT = "512x512x64"


def sizes_of(db, number):
    stored = find_job(number, db)
    with reading_outcomes(db) as outcomes:
        return job_sizes(outcomes, stored, Job.of(stored, db), slice(None))


def test_valid_counts_and_winners_are_the_reports(serving, shared_ray, db, tmp_path, monkeypatch):
    stand_in.install(monkeypatch, tmp_path)
    knobs = {**SM90.config().knobs, "stages": [4, 9, 10], "split_k": 2}
    # A job stores only the rejections that no earlier job has.
    with made_up_job(db) as job:
        job.screened(Space.of(SM90, {**knobs, "stages": [9, 11]}))
    report = tiletune.tune(
        SHAPE, TOO_SHORT, family="sm90", strategy="exhaustive", knobs=knobs, cpus=1, db=db
    )
    sizes = sizes_of(db, report.job)
    shown = [(each.searched.valid, each.searched.space.size, each.best) for each in sizes]
    assert shown == [(each.valid, each.configs, each.best) for each in report.results]
    assert [each.state for each in sizes] == ["finished", "none works"]
    causes = {cause.example.cause: cause.configs for cause in sizes[1].causes}
    assert causes == {"shared-memory": 2, "split-exceeds-k": 1}
    client = serving(db)
    page = client.get("/jobs/2").text
    assert f"None works for {TOO_SHORT}" in page and "none works for some sizes" in page
    assert "<b>1</b> of 6 configs pass the rules" in page
    assert "done, timed 1 of 2 sizes" in client.get("/").text


def test_a_size_at_which_every_config_crashed_says_why(serving, db):
    with made_up_job(db) as job:
        job.failed(SM90.config(), FAULT)
    page = serving(db).get("/jobs/1").text
    assert "done, but none works<" in page
    assert "1 fault, <b>cudaErrorIllegalAddress</b>: It crashed." in page
