import html
import re
from urllib.parse import parse_qs, urlsplit

import pytest

import tiletune
from tests.dashboards import made_up
from tests.dashboards.made_up import CRASHED, OF_OLDER_SOURCE, USERS_CONFIGS, WINNER
from tests.support.store import FAULT, made_up_job
from tiletune.db.records import Scope, StoredKernel
from tiletune.kernels import FAMILIES
from tiletune.model.kernels.config import Config
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.opaque import Opaque


def test_every_kind_of_link_leads_to_a_page_where_text_stays_text(serving, filled):
    client = serving(filled)
    waiting, seen = ["/"], set()
    while waiting:
        url = urlsplit(waiting.pop())
        # One link to each subject, and one with each parameter to each kind of page.
        names = re.findall(r"(\w+)=", url.query.removeprefix("problem="))
        kind = (url.path.split("/")[1], names[-1]) if names else (url.path, None)
        # The shipped results have a thousand subjects, and their own test.
        is_shipped = re.search(r"[=/]-\d|shipped=true", url.geturl())
        if is_shipped or kind in seen or url.path.startswith(("/static/", "/downloads/bundle")):
            continue
        seen.add(kind)
        page = client.get(url.geturl())
        assert page.status_code == 200, url
        if "html" in page.headers["content-type"]:
            assert made_up.MARKUP not in page.text, url
            waiting += map(html.unescape, re.findall(r'href="(/[^"]*)"', page.text))
    paths = {path for path, _ in seen}
    assert {f"/configs/{config.id}" for config in (WINNER, CRASHED, *USERS_CONFIGS)} < paths


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/", "No job has run yet"),
        ("/best?shipped=false", "Nothing has been timed"),
        ("/failures", "Nothing has"),
    ],
)
def test_an_empty_store_says_what_will_appear(serving, db, path, words):
    assert words in serving(db).get(path).text


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        (f"/configs/{WINNER.id}", 200, "After: conflict-free"),
        (f"/configs/{WINNER.id}?operand=B&window=64x32", 200, "TiledMMA, C: 128x128"),
        (f"/configs/{WINNER.id[:6]}", 200, "constexpr int kStages = 3;"),
        (f"/configs/{WINNER.id}", 200, "1,024 B"),
        (f"/configs/{OF_OLDER_SOURCE.id}", 200, "(older source)"),
        (f"/configs/{made_up.UNCOMPILED.id}", 200, "needle 100%"),
        ("/failures?status=fault&cause=cudaErrorIllegalAddress&compare=true", 200, "It has tile_n"),
        ("/failures?search=absent&shape=&job=", 200, "No failure matches"),
        ("/best?gpu=absent", 200, "No tuned size matches"),
        ("/best?shape=768x768x768", 200, "This size was never tuned"),
        ("/best?offset=50", 200, "None of 3 sizes"),
        ("/problems/1?x=stages&y=stages&hold=true", 200, "Throughput over stages and tile_n"),
        ("/problems/3", 200, "Only one config has a timing"),
        ("/best", 200, "1 size below was not timed beside a baseline"),
        ("/problems/1?x=absent", 400, "Unknown knob"),
        ("/problems/2", 404, "There is no problem 2"),
        (f"/configs/{WINNER.id}?problem=1", 200, "ok, but slower than the baseline"),
        (f"/configs/{WINNER.id}?problem=1", 200, "It takes 25.0% longer than cuBLAS"),
        (f"/compare?first={WINNER.id}&second={made_up.DEEP.id}", 200, "200.0% longer"),
        (f"/compare?first={WINNER.id}&second={CRASHED.id}", 200, "has the status fault"),
        (f"/compare?first={WINNER.id}&second={USERS_CONFIGS[1].id}", 200, "different problems"),
        ("/docs", 200, 'integer from 1 to 1,000</td><td class="id">100<'),
        ("/docs", 200, "<code>cublas_us</code> is the time of dequantize + cuBLAS"),
        ("/failures?family=mine.py&shape=4096", 200, "No failure matches"),
        ("/failures?kernel=mine.py&shape=4096&batch=1", 200, 'class="chip" href="/failures"'),
        ("/jobs/99", 404, "has no job 99"),
        ("/configs/ffffffffffff", 404, "There is no config ffff"),
        (f"/configs/{WINNER.id}?problem=5", 404, "of another kernel"),
        (f"/configs/{USERS_CONFIGS[0].id}?problem=1", 404, "of another kernel"),
    ],
)
def test_a_page_says(serving, filled, path, status, words):
    page = serving(filled).get(path)
    assert page.status_code == status
    assert words in page.text


@pytest.mark.parametrize(
    ("path", "field", "typed", "words"),
    [
        ("/best?sort=tflops&shape=12x34", "shape", "12x34", "or name your kernel."),
        ("/failures?shape=12x&search=kept", "shape", "kept", "is not MxNxK"),
        ("/failures?job=seven", "job", "seven", "give a whole number"),
        ("/failures?job=99", "job", "99", "There is no job 99."),
        ("/failures?knobs=stages", "knobs", "stages", "as in stages=3,4"),
        (f"/compare?first={WINNER.id}&second=fffff", "second", WINNER.id, "no config fffff"),
        ("/configs/xyz", "id", "xyz", "is not a config id"),
    ],
)
def test_a_mistake_is_shown_beside_its_field_and_the_form_is_kept(
    serving, filled, path, field, typed, words
):
    page = serving(filled).get(path)
    message = re.search(f'id="{field}-mistake">([^<]*)', page.text)[1]
    assert page.status_code == 400 and f'value="{typed}"' in page.text
    assert words in message and "--" not in message


def test_a_config_opens_at_a_size_that_it_wins(serving, db):
    for shape, time_us in {"64x64x64": 3, "128x64x64": 1, "256x64x64": 3}.items():
        with made_up_job(db, shape) as job:
            job.measured(WINNER, time_us)
            job.measured(made_up.DEEP, 2)
    lead = re.search('class="lead">(.*?)</p>', serving(db).get(f"/configs/{WINNER.id}").text, re.S)
    assert "128x64x64" in lead[1]


def test_a_failures_row_shows_the_knobs_in_which_it_differs(serving, filled):
    page = serving(filled).get("/failures?knobs=tile_n=256").text
    shared, _, table = page.partition('id="failures"')
    assert "tile_n=<b>256</b>" in shared
    assert re.findall(r"(\w+)=<b>(\w+)", table) == [("stages", n) for n in ("4", "3", "10")]
    narrower = html.unescape(re.search(r'href="([^"]*)" title="Only', table)[1])
    assert parse_qs(urlsplit(narrower).query) == {"knobs": ["tile_n=256; stages=4"]}


def test_knobs_are_not_ranked_among_only_the_fastest(serving, filled, db, tmp_path):
    assert "Which knobs matter" in serving(filled).get("/problems/1").text
    tiletune.export_results(tmp_path / "fastest", top=4, shape=made_up.SHAPE, db=filled)
    tiletune.import_results(tmp_path / "fastest", db=db)
    client = serving(db)
    for listing in ("/best", "/best?shipped=true"):
        page = client.get(re.search(r'href="(/problems/-?\d+)"', client.get(listing).text)[1]).text
        assert 'id="unranked"' in page and 'class="bar"' not in page and "none ran<" not in page


def test_a_problem_where_all_failed_still_has_its_map_and_pictures(serving, db):
    family = FAMILIES["sm80"]
    with made_up_job(db) as job:
        version = family.kernel(family.config(), "sm90", Dense()).fingerprint
        job.writer.add_failure(job.scope, family.config(), version, FAULT)
    client = serving(db)
    assert "✕ fault" in client.get("/problems/1").text
    page = client.get(f"/configs/{family.config().id}").text
    assert all(f"{part}, " in page for part in ("TiledCopy", "Banks", "TiledMMA"))


def test_a_users_source_is_shown_only_if_the_server_was_given_it(serving, db, kernel_file):
    config = Config("00000000000a", "scale.py", {"DEPTH": 1})
    files = {str(kernel_file.with_suffix(".cu")): "another digest"}
    with made_up_job(db) as job:
        scope = Scope("sm90", Opaque(kernel="scale.py"))
        job.writer.set_kernel(scope, StoredKernel(str(kernel_file), "v", "", files, {}, {}))
        job.writer.add_failure(scope, config, "v", FAULT)
    without = serving(db).get(f"/configs/{config.id}").text
    assert "#define DEPTH 1" in without and "void scale" not in without
    assert "void scale" in serving(db, kernels=[kernel_file]).get(f"/configs/{config.id}").text


def test_an_empty_store_shows_the_shipped_results_and_its_links_stay_among_them(serving, db):
    client = serving(db)
    page = client.get("/best").text
    problem = re.search(r'href="(/problems/-\d+)"', page)[1]
    config = re.search(r'href="(/configs/\w+\?problem=-\d+)"', page)[1]
    by_id_alone = config.partition("?")[0]
    for text in (page, *(client.get(path).text for path in (problem, config, by_id_alone))):
        assert 'id="shipped"' in text
        assert "H100" in text
        assert not re.search(r'href="/(problems|jobs)/\d|problem=\d', text)
    assert client.get("/api/best", params={"gpu": "H100"}).json()[0]["shipped"]
    assert not db.exists()
