import csv
import gzip
import io
import json

import pytest

import tiletune
from tests.support.full_store import FAULT, TOO_DEEP, USERS, A, B, C, D
from tests.support.store import SHAPE, made_up_job
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.results.export.choice import ResultFilter
from tiletune.results.export.csv_export import write_csv
from tiletune.results.selection import Selection
from tiletune.search.replay.t4 import read_results


def table(db, shape=None, job=None, top=None):
    stream = io.StringIO(newline="")
    with reading_outcomes(db) as outcomes:
        write_csv(stream, outcomes, ResultFilter(Selection.parse(shape, {}), job, None, top))
    return list(csv.DictReader(io.StringIO(stream.getvalue(), newline="")))


def test_csv_has_each_of_todays_outcomes_once(full):
    with made_up_job(full) as job:
        job.compiled(D)
        job.measured(D, 1, version="older source")
    columns = ("config_id", "status", "time_us", "final_us", "cublas_us")
    assert [[row[name] for name in columns] for row in table(full, shape=SHAPE)] == [
        [B.id, "ok", "11", "13", "15"],
        [A.id, "ok", "10", "14", "15"],
        [C.id, "fault", "", "", ""],
        [TOO_DEEP.id, "rejected", "", "", ""],
        [D.id, "compiled", "", "", ""],
    ]
    assert [row["config_id"] for row in table(full, top=1)] == [B.id, USERS.id]
    assert [(row["status"], row["match"]) for row in table(full, job=3)] == [
        ("ok", "stale"),
        ("compiled", ""),
    ]
    assert table(full, shape="1x2x3") == []


def test_csv_holds_no_formula(db):
    with made_up_job(db) as job:
        job.failed(A, Failure(Status.FAULT, "=1+1", ' @SUM(A1),"x"\n;=2', "\t-3"))
    (row,) = table(db)
    assert (row["cause"], row["reason"], row["fix"]) == ("'=1+1", '\' @SUM(A1),"x"\n;=2', "'\t-3")


def test_t4_holds_search_times_in_ms_and_replays(full, tmp_path):
    path = tmp_path / "space.T4.json.gz"
    exported = tiletune.export_results(path, shape=SHAPE, db=full)
    assert (exported.format, exported.counts) == ("t4", {"ok": 2, "fault": 1})
    document = json.loads(gzip.decompress(path.read_bytes()))
    assert document["schema_version"] == "1.0.0"
    assert document["metadata"]["tiletune"] == {
        "stale": False,
        "in_context": True,
        "family": "sm90",
        "shape": SHAPE,
        "arch": "sm90",
        "gpu": "Stand-in GPU",
        "variant": {
            "dtype": "bf16",
            "batch": 1,
            "a_major": "k",
            "b_major": "k",
            "epilogue": "none",
        },
    }
    first, second, failed = document["results"]
    assert (first["configuration"], first["times"]) == (A.knobs, {"runtimes": [0.01] * 5})
    assert second["measurements"] == [{"name": "time", "value": 0.011, "unit": "ms"}]
    assert (failed["invalidity"], failed["correctness"], failed["times"]) == ("runtime", 0, {})
    recording = read_results(document, ("sm90",))
    assert sorted(recording.times_us.values()) == pytest.approx([10, 11, float("inf")])


def test_t4_lists_the_choices_and_needs_a_timing(full, db, tmp_path):
    with pytest.raises(tiletune.InputError, match=r"512x512x512 bf16 on Stand-in.*64x64x64 f16"):
        tiletune.export_results(tmp_path / "space.json", db=full)
    with made_up_job(db) as job:
        job.failed(A, FAULT)
    with pytest.raises(tiletune.NotFoundError, match="no timings"):
        tiletune.export_results(tmp_path / "space.json", db=db)
