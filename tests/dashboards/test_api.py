import csv
import io
from dataclasses import asdict

import pytest

import tiletune
from tests.dashboards import made_up
from tests.dashboards.made_up import CRASHED, REJECTED, SHAPE, UNCOMPILED, WINNER
from tests.support.postgres import PASSWORD
from tests.support.store import FAULT, SM90, made_up_job
from tiletune.dashboards.pages.reference import EXAMPLES
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.kernels.settings import parse_settings

SAME_ANSWERS = {
    "/api/jobs": ["jobs"],
    "/api/best": ["best"],
    f"/api/best?shape={SHAPE}": ["best", "--shape", SHAPE],
    f"/api/best?shape={SHAPE}&top=3&gpu=stand": ["best", "--shape", SHAPE, "--top", 3],
    "/api/best?shape=768x768x768": ["best", "--shape", "768x768x768"],
    "/api/best?kernel=mine.py&top=2": ["best", "--kernel", "mine.py", "--top", 2],
    "/api/failures": ["failures"],
    "/api/failures?job=1": ["failures", "--job", 1],
    f"/api/failures?status=fault&shape={SHAPE}": ["failures", "--status=fault", "--shape", SHAPE],
    f"/api/why/{CRASHED.id[:8]}": ["why", CRASHED.id],
    f"/api/compare/{WINNER.id}/{CRASHED.id}": ["compare", WINNER.id, CRASHED.id],
}


def ids(response):
    return [each["config_id"] for each in response.raise_for_status().json()]


def test_answers_are_those_of_the_command_line(serving, any_db, cli):
    made_up.fill(any_db)
    client = serving(any_db)
    for path, command in SAME_ANSWERS.items():
        answer = client.get(path)
        assert answer.json() == cli(*command, "--db", any_db, "--json").json != [], path
        assert PASSWORD not in answer.text
    searches = {"NEEDLE mend": [UNCOMPILED.id], "0%": [UNCOMPILED.id], "_%": []}
    for words, expected in (searches | {REJECTED.id[:6].upper(): [REJECTED.id]}).items():
        assert ids(client.get("/api/failures", params={"search": words})) == expected
    for page in ["/", "/jobs/1", "/best", "/problems/1", "/failures", f"/configs/{WINNER.id}"]:
        assert PASSWORD not in client.get(page).raise_for_status().text


@pytest.mark.parametrize("path", ["/api/jobs", "/api/failures", "/api/best?top=2"])
@pytest.mark.parametrize("limit", [1, 2])
def test_following_the_links_gives_the_whole_list(serving, filled, path, limit):
    client = serving(filled)
    pages = [client.get(f"{path}{'&' if '?' in path else '?'}limit={limit}")]
    while "next" in pages[-1].links:
        pages.append(client.get(pages[-1].links["next"]["url"]))
    assert len(pages) > 1 and all(0 < len(page.json()) <= limit for page in pages)
    assert [item for page in pages for item in page.json()] == client.get(path).json()
    assert client.get(pages[1].links["prev"]["url"]).json() == pages[0].json()


def test_among_many_failures_those_of_older_source_are_left_out(serving, db):
    groups = iter(range(1, 100))
    for are_current in ([True] * 3, [False] * 3, [False, True, False, True]):
        with made_up_job(db) as job:
            for is_current in are_current:
                config = SM90.config(cta_group=next(groups))
                version = job.fingerprint(config) if is_current else "older"
                job.writer.add_failure(job.scope, config, version, FAULT)
    listed = serving(db).get("/api/failures").json()
    assert len(listed) == 5
    assert listed == [asdict(each) for each in tiletune.failures(db=db)]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/best?shape=12x", 400, "is not MxNxK"),
        ("/api/best?shape=512x512x512&dtype=int4", 400, "unknown type"),
        ("/api/best?shpae=1x1x1", 400, "the query takes no 'shpae'"),
        ("/api/best?kernel=/folder/mine.py", 400, "without its folder"),
        ("/api/best?shape=512x512x512&gpu=absent", 404, "has no timing"),
        ("/api/jobs?limit=1001", 400, "limit: Input should be less than or equal to 1000"),
        ("/api/jobs?offset=-1", 400, "offset"),
        (f"/api/jobs/{2**70}", 400, "job"),
        ("/api/jobs/99", 404, "has no job 99"),
        ("/api/failures?job=99", 404, "has no job 99"),
        ("/api/failures?status=ok", 400, "unknown status"),
        ("/api/failures?search=%00", 400, "cannot be printed"),
        ("/api/failures?knobs=stages=", 400, "give a knob and its values"),
        ("/api/why/xyz", 400, "is not a config id"),
        ("/api/results.csv?shape=1x1", 400, "is not MxNxK"),
        ("/api/absent", 404, "Not Found"),
    ],
)
def test_a_bad_question_gets_one_line(serving, filled, path, status, words):
    refused = serving(filled).get(path)
    assert refused.status_code == status
    assert words in refused.json()["detail"]


@pytest.mark.parametrize(
    "question",
    [
        {"knobs": "stages=3"},
        {"knobs": "stages=4, 9; tile_n=128,256"},
        {"knobs": "swizzle=128b", "status": "rejected"},
        {"knobs": "absent=1"},
        {"family": "sm90"},
        {"family": "sm80"},
    ],
)
def test_failures_are_narrowed_by_kernel_and_knobs(serving, db, question):
    with made_up_job(db) as job:
        job.failed(CRASHED, FAULT)
        job.failed(UNCOMPILED, FAULT)
        values = {**SM90.defaults, "stages": [3, 9, 10], "tile_n": [128, 192, 256]}
        job.screened(Space.of(SM90, values))
    wanted = parse_settings(question["knobs"].split(";")) if "knobs" in question else {}
    expected = [
        each.config_id
        for each in tiletune.failures(db=db, status=question.get("status"))
        if question.get("family", "sm90") == each.family
        and all(str(each.config.get(k)).lower() in map(str.strip, v) for k, v in wanted.items())
    ]
    assert ids(serving(db).get("/api/failures", params=question)) == expected
    assert expected or {"absent=1", "sm80"} & {*question.values()}


def test_every_example_of_the_reference_is_a_valid_request(serving, db):
    made_up.fill(db)
    client = serving(db)
    paths = client.get("/openapi.json").json()["paths"].values()
    verbs = {call["operationId"]: verb for by in paths for verb, call in by.items()}
    for name, (path, body) in EXAMPLES.items():
        answer = client.request(
            verbs[name], path.replace("ID", WINNER.id), json=body, headers=made_up.WITH_TOKEN
        )
        # Job 1 is done, so it can be neither cancelled nor resumed.
        assert answer.is_success or answer.status_code == 409, name


def test_an_empty_store_gives_empty_lists_and_is_not_created(serving, db):
    client = serving(db)
    assert [client.get(f"/api/{name}").json() for name in ("jobs", "best", "failures")] == [[]] * 3
    assert not db.exists()


def test_a_database_that_cannot_be_read_is_not_the_clients_fault(serving, db):
    db.write_text("This is no database, and is long enough for SQLite to say so." * 4)
    refused = serving(db).get("/api/jobs")
    assert (refused.status_code, refused.json()["detail"][:11]) == (503, "cannot read")


def test_an_export_keeps_a_formula_as_text(serving, filled):
    client = serving(filled)
    export = client.get("/api/results.csv")
    assert "attachment" in export.headers["content-disposition"]
    reasons = {row["config_id"]: row["reason"] for row in csv.DictReader(io.StringIO(export.text))}
    assert reasons[UNCOMPILED.id] == f"'{made_up.COMPILE_ERROR.reason}"
    best = client.get("/api/results.csv", params={"top": 1, "shape": SHAPE}).text
    assert [row["config_id"] for row in csv.DictReader(io.StringIO(best))] == [WINNER.id]


def test_the_openapi_document_describes_every_call(serving, db):
    document = serving(db).get("/openapi.json").json()
    calls = {
        (path, verb): call for path, by in document["paths"].items() for verb, call in by.items()
    }
    assert {("/api/jobs", "post"), ("/api/best", "get"), ("/api/failures", "get")} < calls.keys()
    for (_, verb), call in calls.items():
        assert call["description"] and "4XX" in call["responses"]
        assert ("security" in call) == (verb == "post")
    assert "vs_cublas" in document["components"]["schemas"]["Result"]["properties"]


def test_an_option_whose_default_is_zero_takes_zero(serving, db):
    variant = {"kind": "mixed_input", "weights": "int4", "group_size": 0, "zero_points": 0}
    with made_up_job(db, **variant) as job:
        job.measured(config := FAMILIES["sm90_mixed"].config(), 5)
    assert ids(serving(db).get("/api/best", params=variant)) == [config.id]
