from functools import partial

import pytest

from tests.dashboards.made_up import MODEL, MOE_MODEL, SHAPE, WITH_TOKEN
from tiletune import jobs, shapes
from tiletune.dashboards.queue import launching
from tiletune.db.engine.database import writing
from tiletune.db.engine.transactions import transact
from tiletune.db.writes.job_control import claim_job, end_job
from tiletune.kernels import FAMILIES
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.tune import enqueue

pytestmark = pytest.mark.usefixtures("without_transformers")


def post(client, **job):
    return client.post("/api/jobs", json=job, headers=WITH_TOKEN)


def test_a_job_is_queued_with_the_servers_resources_and_can_be_cancelled(serving, db):
    client = serving(db, cpus=1, allow_busy=True)
    asked = {"dtype": "fp16", "trials": 3, "strategy": "Random", "set": {"stages": 3}}
    queued = post(client, shapes=[SHAPE, "64x64x64"], deadline=1.5, **asked)
    assert (queued.status_code, queued.json()["state"]) == (201, "queued")
    request = client.get(queued.headers["location"]).json()["request"]
    assert request["problems"] == [f"{SHAPE} f16", "64x64x64 f16"]
    order = request["order"]
    assert (order["trials"], order["strategy"], order["cpus"]) == (3, "random", 1)
    assert (order["knobs"], order["allow_busy"]) == ({"stages": ["3"]}, True)
    assert order["deadline_s"] == 1.5 and "<dd>1.5 s</dd>" in client.get("/jobs/1").text
    assert client.post("/api/jobs/1/cancel", headers=WITH_TOKEN).json()["state"] == "cancelled"


def test_a_job_may_have_a_range_of_tokens_and_fp8_scales(serving, db):
    client = serving(db)
    queued = post(client, shape="1..32x64x128", dtype="e4m3", epilogue="row_scales")
    request = client.get(queued.headers["location"]).json()["request"]
    assert request["problems"] == [f"{m}x64x128 e4m3, row_scales" for m in (16, 32)]
    assert [size["tokens"] for size in request["order"]["sizes"]] == [[1, 32]] * 2


@pytest.mark.parametrize("tokens", [[1, 16], "1..32"])
def test_a_workload_is_previewed_and_launched_as_shapes_reads_it(serving, db, tmp_path, tokens):
    (path := tmp_path / "config.json").write_text(MODEL)
    model = {"tokens": tokens, "tensor_parallel": 2, "dtype": "f16"}
    expected = [(str(each.problem), each.count) for each in shapes(path, **model).entries]
    client, asked = serving(db, cpus=1), {"workload": MODEL, "trials": 4, **model}
    preview = client.post("/api/jobs/preview", json=asked, headers=WITH_TOKEN).json()
    assert [(each["problem"], each["count"]) for each in preview["sizes"]] == expected
    assert preview["predicted_trials"] == 4 * len(expected)
    assert preview["predicted_seconds"] == 4 * len(expected) * FAMILIES["sm90"].compile_s
    assert not any("was timed" in note for note in preview["notes"])
    assert not db.exists()
    request = post(client, **asked).json()["request"]
    counts = [size["count"] for size in request["order"]["sizes"]]
    assert list(zip(request["problems"], counts, strict=True)) == expected


def test_a_preview_counts_each_size_at_the_cost_of_its_own_family(serving, db):
    asked = {"workload": MOE_MODEL, "tokens": [16], "routing": "skewed", "trials": 4}
    client = serving(db, cpus=1)
    preview = client.post("/api/jobs/preview", json=asked, headers=WITH_TOKEN).json()
    problems = [each["problem"] for each in preview["sizes"]]
    problems.remove("16x1024x512 bf16, 8 experts, top 2, skewed routing")
    seconds = FAMILIES["sm90_experts"].compile_s + len(problems) * FAMILIES["sm90"].compile_s
    assert preview["predicted_seconds"] == 4 * seconds


def test_a_preview_counts_only_valid_configs_and_keeps_to_a_time_limit(serving, db):
    def predicted(**options):
        asked = {"shape": SHAPE, "family": "sm90", "strategy": "exhaustive", **options}
        preview = client.post("/api/jobs/preview", json=asked, headers=WITH_TOKEN).json()
        return preview["predicted_trials"], preview["predicted_seconds"]

    client = serving(db)
    assert predicted(set={**FAMILIES["sm90"].defaults, "stages": [3, 4, 9]})[0] == 2
    assert predicted(time=5) == (None, 5)


@pytest.mark.parametrize(
    ("asked", "field", "words"),
    [
        ({}, "shape", "give a size"),
        ({"shape": "64x64"}, "shape", "is not MxNxK"),
        ({"shape": SHAPE, "epilogue": "row_scales"}, "epilogue", "for FP8"),
        ({"shape": SHAPE, "tokens": [1]}, "tokens", "is for a workload"),
        ({"workload": MODEL}, "tokens", "depend on the tokens"),
        ({"workload": MODEL, "tokens": [1], "tensor_parallel": 7}, "tensor_parallel", "divide"),
        ({"workload": MODEL, "tokens": [1], "expert_parallel": 2}, "expert_parallel", "mixture"),
        ({"workload": MOE_MODEL, "tokens": [1], "routing": "even"}, "routing", "uniform, skewed"),
        ({"workload": MOE_MODEL, "tokens": [1], "family": "sm90"}, "family", "8 experts, top 2"),
        ({"shape": SHAPE, "kind": "mixed_input"}, "weights", "int4, mxfp4"),
        ({"shape": SHAPE, "kind": "experts", "top_k": 2}, "top_k", "top_k is 2"),
        ({"workload": __file__}, "workload", "the workload"),
        ({"workload": "".join(f"{m}x8x8\n" for m in range(1, 1002))}, None, "1 to 1,000 shapes"),
    ],
    ids=range(13),
)
def test_a_mistake_names_its_field_and_no_flag(serving, db, asked, field, words):
    refused = post(serving(db), **asked)
    assert (refused.status_code, refused.json().get("field")) == (400, field)
    assert words in refused.json()["detail"] and " --" not in refused.json()["detail"]


def test_a_stopped_job_is_resumed_wherever_it_began_and_says_what_is_finished(serving, db):
    enqueue(JobSpec([Size(f"{m}x64x64") for m in range(1, 31)]), db, "user")
    progress = {"spent_s": 1, "finished": ["2x64x64 bf16 on A GPU (4 SMs)"]}
    with writing(db) as engine:
        transact(engine, partial(claim_job, job=1))
        transact(engine, partial(end_job, job=1, claims=1, state="cancelled", checkpoint=progress))
    client = serving(db)
    page = client.get("/jobs/1").text
    assert "Resume the job" in page and "1 of 30" in page
    assert "30x64x64" in client.get("/jobs/1?offset=25").text
    resume = partial(client.post, "/api/jobs/1/resume", headers=WITH_TOKEN)
    job = resume().json()
    assert (job["state"], job["finished"]) == ("queued", ["2x64x64 bf16"])
    assert (job["request"]["origin"], resume().status_code) == ("server", 409)


def test_a_job_of_a_kernel_that_the_server_was_not_given_is_not_resumed(serving, db, kernel_file):
    enqueue(JobSpec([Size("64")], kernel=kernel_file), db, "user")
    client = serving(db)
    client.post("/api/jobs/1/cancel", headers=WITH_TOKEN)
    refused = client.post("/api/jobs/1/resume", headers=WITH_TOKEN)
    assert refused.status_code == 409 and "without --kernel" in refused.json()["detail"]
    page = client.get("/jobs/1").text
    assert "tiletune resume 1" in page and "Resume the job" not in page


def test_a_job_that_has_ended_cannot_be_cancelled(serving, filled):
    refused = serving(filled).post("/api/jobs/1/cancel", headers=WITH_TOKEN)
    assert (refused.status_code, refused.json()["detail"][-10:]) == (409, "it is done")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shape": "512x512"}, "is not MxNxK"),
        ({"shape": []}, "at least 1 item"),
        ({"shape": [SHAPE] * 1001}, "at most 1000 items"),
        ({"shape": "1000000x1000000x1000000"}, "is too large"),
        ({"trials": 0}, "trials"),
        ({"trials": True}, "trials"),
        ({"time": -1}, "time"),
        ({"deadline": 0}, "deadline"),
        ({"seed": -1}, "seed must be"),
        ({"strategy": "psychic"}, "unknown strategy"),
        ({"set": {"stages": ["3; int x"]}}, "stages takes whole numbers"),
        ({"set": {"stages": list(range(1, 300))}}, "at most 256 items"),
        ({"set": dict.fromkeys(["tile_m", "tile_n"], (*range(1, 200),))}, "the space has"),
        ({"kernel": "scale.py"}, "start it with --kernel"),
        *(
            ({name: "1"}, f"takes no {name!r}")
            for name in ("ray", "devices", "cpus", "allow_busy", "db", "source")
        ),
    ],
)
def test_a_bad_launch_names_its_fault_and_queues_nothing(serving, db, changes, words):
    refused = post(serving(db), **{"shape": SHAPE} | changes)
    assert refused.status_code == 400
    assert words in refused.json()["detail"]
    assert not db.exists()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "is not JSON"),
        (b"[]", "send a JSON object"),
        (b"\xff", "body"),
        (b"[" * 100_000, "body"),
        (b'{"shape": "64x64x64", "time": NaN}', "time"),
        (b'{"shape": "64x64x64", "set": {"stages": "\\ud800"}}', "whole numbers"),
    ],
    ids=range(6),
)
def test_a_body_that_is_no_job_is_refused(serving, db, body, words):
    headers = WITH_TOKEN | {"content-type": "application/json"}
    refused = serving(db).post("/api/jobs", content=body, headers=headers)
    assert refused.status_code == 400
    assert words in refused.json()["detail"]


def test_only_a_named_kernel_runs_and_only_with_its_own_values(serving, db, kernel_file):
    other = kernel_file.with_name("other.py")
    other.write_text(f"open({str(other.with_suffix('.ran'))!r}, 'w')")
    client = serving(db, kernels=[kernel_file])
    assert client.get("/api/kernels").json()[-1]["knobs"]["DEPTH"] == [1, 2]
    for name in ("other.py", str(other), str(kernel_file), "../scale.py"):
        assert post(client, shape="64", kernel=name).status_code == 400
    for values in ({"ATOM": "int x;"}, {"depth": [1, 3]}, {"DEPTH": 1, "depth": "f()"}):
        refused = post(client, shape="64", kernel="scale.py", set=values)
        assert "only the values that the kernel file gives" in refused.json()["detail"]
    assert not other.with_suffix(".ran").exists() and not db.exists()
    queued = post(client, shape="64", kernel="scale.py", set={"ATOM": "Swizzle<2, 3, 3>"})
    assert queued.json()["request"]["order"]["kernel"] == str(kernel_file)


def test_a_full_queue_takes_no_more_until_a_job_leaves_it(serving, db, monkeypatch):
    monkeypatch.setattr(launching, "MAX_UNFINISHED", 2)
    client = serving(db)
    assert [post(client, shape=SHAPE).status_code for _ in range(3)] == [201, 201, 429]
    client.post("/api/jobs/1/cancel", headers=WITH_TOKEN)
    assert post(client, shape=SHAPE).status_code == 201
    assert len(jobs(db=db)) == 3
