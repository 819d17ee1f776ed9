"""The pages for every kind of problem. The outcomes are MADE UP."""

import html
import re
from dataclasses import replace

import pytest

from tests.dashboards.made_up import WITH_TOKEN
from tests.support.store import FAULT, made_up_job
from tiletune.kernels import FAMILIES
from tiletune.model.problems.problem import Problem

SHAPE = "64x256x512"
ROUTING = ",".join(map(str, range(100, 228)))
# By family: a problem's options, and its baseline's time. Each winner takes 10 µs.
PROBLEMS = {
    "sm90": ({"dtype": "f16"}, 11),
    "sm90_mixed": ({"kind": "mixed_input", "weights": "int4", "group_size": 128}, 80),
    "sm90_experts": ({"kind": "experts", "experts": 128, "top_k": 8, "routing": ROUTING}, 20),
    "sm90_grouped": ({"kind": "grouped", "experts": 4}, 45),
}
WINNERS = {name: FAMILIES[name].config() for name in PROBLEMS}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    db = tmp_path_factory.mktemp("kinds") / "tiletune.db"
    for name, (variant, baseline_us) in PROBLEMS.items():
        with made_up_job(db, SHAPE, **variant) as job:
            job.compiled(WINNERS[name])
            job.measured(WINNERS[name], 10)
            job.failed(FAMILIES[name].config(stages=2), FAULT)
            job.final((baseline_us,), {WINNERS[name]: 10})
    return db


def links(page, start):
    found = re.findall(f'href="({start}[^"]*)"', page.raise_for_status().text)
    return list(map(html.unescape, found))


def test_each_baseline_has_a_mean_of_its_own(serving, kinds):
    client = serving(kinds)
    page = client.get("/best").text
    means = dict(re.findall(r"Beside (.*?): <b>([\d.]+)", page))
    assert means == {"PyTorch": "3.000", "cuBLAS": "1.100", "dequantize + cuBLAS": "8.000"}
    assert ">vs baseline<" in page and ">vs PyTorch<" in client.get("/best?kind=experts").text
    ids = {"first": WINNERS["sm90"].id, "second": WINNERS["sm90_experts"].id}
    compared = client.get("/compare", params=ids).text
    assert "vs cuBLAS</th><td>1.100x</td><td>\N{EN DASH}<" in compared


@pytest.mark.parametrize("family", list(PROBLEMS)[1:])
def test_a_kind_and_a_size_lead_to_its_table_and_its_failures(serving, kinds, family):
    client, (variant, _) = serving(kinds), PROBLEMS[family]
    best = client.get("/best", params={"kind": variant["kind"], "shape": SHAPE})
    assert re.findall(r'data-pick="(\w+)"', best.text) == [WINNERS[family].id]
    assert "never tuned" not in best.text
    (entry,) = client.get(links(best, "/downloads/table")[1]).json()["entries"]
    assert entry.items() >= variant.items()
    problem = client.get(links(best, "/problems/")[0])
    assert WINNERS[family].id in client.get(links(problem, "/api/results.csv")[0]).text
    failures = client.get(links(problem, r"/failures\?")[0]).text
    assert failures.count("It crashed.") == 1
    without_options = re.search(r'class="chip" href="([^"]*)"', failures)[1]
    assert client.get(html.unescape(without_options)).text.count("It crashed.") == len(PROBLEMS)


@pytest.mark.parametrize(
    ("family", "downloads", "words"),
    [
        ("sm90_mixed", 1, "operand A here is the weights"),
        ("sm90_grouped", 0, "operand A here is the weights"),
        ("sm90_experts", 0, "Threads and pictures are those of gate_up"),
    ],
)
def test_a_config_offers_only_what_can_be_exported(serving, kinds, family, downloads, words):
    client = serving(kinds)
    page = client.get(f"/configs/{WINNERS[family].id}")
    assert words in page.text and re.search(r"<details open><summary>\S*config.cuh", page.text)
    assert ("Banks of operand A" in page.text) == (family != "sm90_mixed")
    statuses = [client.get(link).status_code for link in links(page, "/downloads/")]
    assert statuses == [200] * downloads


def test_a_job_takes_a_count_of_tokens_for_each_expert(serving, db):
    asked = {"shape": SHAPE, **PROBLEMS["sm90_experts"][0]}
    job = serving(db).post("/api/jobs", json=asked, headers=WITH_TOKEN).json()
    assert job["request"]["order"]["sizes"][0]["variant"]["routing"] == ROUTING


def test_a_stale_kind_is_left_out_of_a_job_whose_other_failures_are_current(serving, db):
    grouped = Problem.parse(SHAPE, kind="grouped")
    with made_up_job(db) as job:
        scope = replace(job.scope, operation=grouped.operation, problem=grouped)
        for stages in (2, 3, 4):
            job.failed(FAMILIES["sm90"].config(stages=stages), FAULT)
            if stages < 4:
                stale = FAMILIES["sm90_grouped"].config(stages=stages)
                job.writer.add_failure(scope, stale, "older", FAULT)
    assert [each["family"] for each in serving(db).get("/api/failures").json()] == ["sm90"] * 3
