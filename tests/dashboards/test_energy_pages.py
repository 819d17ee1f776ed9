"""The service with MADE-UP energy, back-to-back times and search times."""

import re

from tests.dashboards.made_up import WITH_TOKEN
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.model.outcomes.outcome import Timing

FAST, FRUGAL, SEARCHED = (SM90.config(stages=n) for n in range(2, 5))


def test_the_api_and_the_pages_have_every_figure_in_a_column_of_its_own(serving, db):
    with made_up_job(db) as job:
        for config, time_us in {FAST: 10, FRUGAL: 11, SEARCHED: 12}.items():
            job.measured(config, time_us)
        fast = Timing((15,), back_to_back_us=14.25, energy_j=0.009)
        job.final((20,), {FAST: fast, FRUGAL: Timing((16,), energy_j=0.007)})
    client = serving(db)
    assert client.get("/api/best", params={"shape": SHAPE}).json()["back_to_back_us"] == 14.25
    (frugal,) = client.get("/api/best?objective=energy").json()
    assert (frugal["config_id"], frugal["energy_j"]) == (FRUGAL.id, 0.007)
    assert client.get("/api/best?objective=power").status_code == 400

    winners, by_energy = (client.get(f"/best{query}").text for query in ("", "?objective=energy"))
    assert FAST.id in winners and "least energy" in winners
    assert FRUGAL.id in by_energy and "/downloads/table" not in by_energy
    table = re.search(r"/downloads/best.csv[^\"]*", by_energy)[0].replace("&amp;", "&")
    assert FRUGAL.id in client.get(table).text
    problem = client.get(re.search(r"/problems/\d+", winners)[0]).text
    for page in (winners, problem, client.get(f"/configs/{FAST.id}").text):
        assert "14.25" in page and "9.000" in page
    rows = problem.partition('id="leaders"')[2].split("<tr>")[2:]
    times = [re.findall(r'<td class="n[^>]*>([^<]+)</td>', row) for row in rows]
    assert [(row[1], row[-1]) for row in times] == [
        *(("15.00", "10.00"), ("16.00", "11.00"), ("\N{EN DASH}", "12.00"))
    ]


def test_a_launch_takes_an_objective(serving, db):
    def launch(objective):
        job = {"shape": SHAPE, "objective": objective}
        return serving(db).post("/api/jobs", json=job, headers=WITH_TOKEN).json()

    assert launch("energy")["request"]["order"]["objective"] == "energy"
    assert launch("power")["field"] == "objective"
    assert '<option value="energy">' in serving(db).get("/launch").text
