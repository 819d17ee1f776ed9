"""test_plugins.py runs these. The Ray workers and the bench are real, and every time is MADE UP."""

import csv
import json
import os
import re
from dataclasses import replace

import pytest

import tiletune
from tests.plugins.toy import FAMILY
from tests.release.answers import Client
from tests.support import numpy_gpu, stand_in
from tiletune.evaluator.workers.cluster import edition
from tiletune.model.outcomes.outcome import Timing

SHAPE, PROBLEM = "20x16", {"kind": "moving_sum", "window": 5}
FLAGS = ("--shape", SHAPE, "--kind", "moving_sum", "--window", 5)
TEXT = "20x16 moving_sum dtype=f32 window=5"
WRONG, BROKEN = (FAMILY.config(flaw=flaw).id for flaw in ("drops_tail", "syntax"))


def open_bench(gpu, binaries, contract, kernel):
    from tiletune.evaluator.bench.cupy_bench import CupyBench

    class Bench(CupyBench):
        """NumPy cannot run the GEMM that checks a card after a wrong result, so that passes."""

        def prepare(self, problem, seed):
            self.checks_card = problem.operation.is_gemm
            return 1 if self.checks_card else super().prepare(problem, seed)

        def evaluate(self, *trial):
            return Timing((1,)) if self.checks_card else super().evaluate(*trial)

    numpy_gpu.install(pytest.MonkeyPatch(), None, ())
    return Bench(replace(gpu, l2_bytes=1024), binaries, contract)


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        stand_in.install(patch, tmp_path_factory.mktemp("gpu"))
        patch.setattr("tiletune.search.job.workers.open_cupy_bench", open_bench)
        path = os.environ["TOY_DB"]
        report = tiletune.tune(SHAPE, strategy="exhaustive", cpus=2, db=path, **PROBLEM)
    counts = {status: count for status, count in report.counts.items() if count}
    assert counts == {"rejected": 3, "compile_error": 2, "wrong_result": 2, "ok": 2}
    return path


def test_best(db, cli):
    best = tiletune.best(SHAPE, db=db, **PROBLEM)
    assert (best.problem, best.family, best.config["flaw"]) == (TEXT, "row_blocks", "none")
    assert (best.kind, best.dtype, best.options) == ("moving_sum", "f32", {"window": 5})
    assert best.tflops == pytest.approx(20 * 16 * 4 / best.time_us / 1e6)
    assert best.timed_in == "final" and best.cublas_us
    assert cli("best", *FLAGS, "--db", db, "--json").json["config_id"] == best.config_id
    printed = cli("best", *FLAGS, "--db", db).out
    assert TEXT in printed and "NumPy" in printed and "cuBLAS" not in printed


def test_another_size_is_predicted_and_another_problem_is_not(db):
    guess = tiletune.best("40x16", db=db, **PROBLEM)
    assert (guess.match, guess.family, guess.drew_on) == ("predicted", "row_blocks", [TEXT])
    assert "--shape 40x16 --kind moving_sum --window 5" in guess.command
    with pytest.raises(tiletune.NotFoundError):
        tiletune.best(SHAPE, kind="moving_sum", db=db)


def test_failures_and_why(db, cli):
    causes = {each.cause for each in tiletune.failures(db=db, **PROBLEM)}
    assert causes == {"step-exceeds-rows", "syntax", "unwritten"}
    assert {each.cause for each in tiletune.failure_summary(db=db)} == causes
    assert len(cli("failures", *FLAGS, "--db", db, "--json").json) == 7
    assert not tiletune.failures(kind="dense", db=db)
    wrong = tiletune.why(WRONG, db=db)
    assert (wrong.status, wrong.evidence["first"]) == ("wrong_result", [16, 0])
    assert "--kind moving_sum --window 5 --arch sm90 --family row_blocks" in wrong.reproduce
    assert "Line 2" in cli("why", BROKEN, "--db", db).out
    rejected = cli("why", "--set", "rows=64", *FLAGS, "--db", db, "--json").json
    assert (rejected["status"], rejected["cause"]) == ("rejected", "step-exceeds-rows")


def test_exports_and_import(db, tmp_path):
    tiletune.export_results(tmp_path / "all.csv", db=db)
    with (tmp_path / "all.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 9
    assert {(row["kind"], row["options"]) for row in rows} == {("moving_sum", "window=5")}
    tiletune.export_results(tmp_path / "t4.json", db=db)
    assert tiletune.replay(tmp_path / "t4.json", trials=2)
    tiletune.export_kernel(tmp_path / "table.json", db=db, **PROBLEM)
    (entry,) = json.loads((tmp_path / "table.json").read_text())["entries"]
    assert entry.items() >= (PROBLEM | {"m": 20, "n": 16}).items()

    tiletune.export_results(tmp_path / "all.tiletune", db=db, **PROBLEM)
    tiletune.import_results(tmp_path / "all.tiletune", db=(copy := tmp_path / "copy.db"))
    assert tiletune.best(SHAPE, db=copy, **PROBLEM) == tiletune.best(SHAPE, db=db, **PROBLEM)
    assert tiletune.failures(db=copy) == tiletune.failures(db=db)


def test_the_dashboard(db):
    client = Client(db)
    page = client.get("/best").text
    problem = client.get(re.search(r'href="(/problems/\d+)"', page)[1]).text
    assert TEXT in page and TEXT in problem
    failures = re.search(r'href="(/failures[^"]+)">Its', problem)[1].replace("&amp;", "&")
    assert "unwritten" in client.get(failures).text
    assert "def kernel(x, out)" in client.get(f"/configs/{WRONG}").text
    assert TEXT in client.get("/jobs/1").text
    assert 'name="window"' in client.get("/launch").text
    answer = client.get(f"/api/best?shape={SHAPE}&kind=moving_sum&window=5").json()
    assert answer["config_id"] == tiletune.best(SHAPE, db=db, **PROBLEM).config_id


def test_a_cluster_compares_its_nodes_plugins_with_the_drivers():
    assert edition().endswith(", moving_sum, python, row_blocks")


@pytest.mark.parametrize(
    ("shape", "given", "cause"),
    [
        ("8x8x8", PROBLEM, "is not MxN"),
        ("8x8x8", {"window": 5}, "the dense kind has no option window"),
        (SHAPE, PROBLEM | {"a_major": "m"}, "the moving_sum kind has no option a_major"),
        (SHAPE, PROBLEM | {"batch": 2}, "has no batch"),
        (SHAPE, PROBLEM | {"window": 0}, "window must be a whole number"),
        (SHAPE, PROBLEM | {"family": "sm90"}, "sm90 family is for the dense kind"),
        ("8x8x8", {"family": "row_blocks"}, "row_blocks family is for the moving_sum kind"),
    ],
)
def test_bad_input(tmp_path, shape, given, cause):
    with pytest.raises(tiletune.InputError, match=cause):
        tiletune.tune(shape, db=tmp_path / "none.db", **given)
