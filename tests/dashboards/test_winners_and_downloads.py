"""Best configs and its files. Shipped and recorded times are real, and the others are MADE UP."""

import csv
import html
import io
import re
from dataclasses import replace
from itertools import groupby

import pytest

import tiletune
from tests.dashboards.made_up import MARKUP, USERS_CONFIGS, WINNER
from tests.dashboards.recorded import KERNEL
from tests.support.stand_in import STAND_IN
from tests.support.store import FAULT, SM90, made_up_job
from tiletune.db.engine.location import SHIPPED
from tiletune.model.gpu import GpuModel
from tiletune.model.outcomes.outcome import Status
from tiletune.runtime.bundle import read_bundle

H100 = replace(STAND_IN, model=GpuModel("NVIDIA H100 80GB HBM3", 132, 1980, 3352))
SHIPPED_SHAPE = "768x768x3072"


def on_screen(page):
    return re.findall(r'data-pick="(\w+)"', page.raise_for_status().text)


def links(page):
    return [html.unescape(each) for each in re.findall(r'href="(/downloads/[^"]*)"', page.text)]


@pytest.mark.parametrize(
    "question", [{"shape": SHIPPED_SHAPE}, {"dtype": "e4m3"}, {"shape": "64x64x64"}, {}]
)
def test_the_page_the_api_and_the_library_give_one_answer(serving, db, question):
    with made_up_job(db, "64x64x64", H100) as job:
        job.measured(WINNER, 5)
    with made_up_job(db, "4096x4096x4096", H100, dtype="e4m3") as job:
        job.failed(WINNER, FAULT)
    client = serving(db)
    expected = [each.config_id for each in tiletune.leaderboard(db=db, **question)]
    assert on_screen(client.get("/best", params=question)) == expected != []
    answers = client.get("/api/best", params={**question, "top": 1}).json()
    assert [each["config_id"] for each in answers] == expected


def test_a_shipped_winner_stands_beside_other_types_and_yields_if_it_has_failed(serving, db):
    with made_up_job(db, SHIPPED_SHAPE, H100, dtype="f16") as job:
        job.measured(WINNER, 5)
    client, shipped = serving(db), tiletune.best(SHIPPED_SHAPE, db=db)
    assert on_screen(client.get(f"/best?shape={SHIPPED_SHAPE}")) == [shipped.config_id, WINNER.id]
    (download, _) = links(client.get(f"/configs/{shipped.config_id}"))
    with made_up_job(db, SHIPPED_SHAPE, H100) as job:
        job.failed(SM90.config(**shipped.config), replace(FAULT, status=Status.WRONG_RESULT))
    assert shipped.config_id not in on_screen(client.get(f"/best?shape={SHIPPED_SHAPE}"))
    (table,) = [
        each
        for each in links(client.get(f"/best?shape={SHIPPED_SHAPE}&dtype=bf16"))
        if "json" in each
    ]
    assert shipped.config_id not in client.get(table).raise_for_status().text
    assert "gave a wrong result" in client.get(download).text


@pytest.mark.parametrize("query", ["sort=vs_cublas&order=descending", "shipped=true&sort=time_us"])
def test_the_csv_is_the_table_on_screen(serving, filled, query):
    client = serving(filled)
    page = client.get(f"/best?{query}")
    rows = list(csv.DictReader(io.StringIO(client.get(links(page)[0]).text)))
    assert [row["config_id"] for row in rows] == on_screen(page)
    for row in rows:
        assert f">{float(row['time_us']):,.2f}<" in page.text
        assert not row["vs_cublas"] or f">{float(row['vs_cublas']):.3f}" in page.text


def test_dense_sizes_come_first_and_then_each_layer_by_its_tokens(serving, db):
    tiletune.import_results(SHIPPED, db=db)
    table = csv.DictReader(io.StringIO(serving(db).get("/downloads/best.csv").text))
    problems = [row["problem"].split("x", 1) for row in table]
    runs = [
        (layer, [int(tokens) for tokens, _ in run])
        for layer, run in groupby(problems, lambda each: "experts" in each[1] and each[1])
    ]
    assert not runs[0][0] and len(dict(runs)) == len(runs) > 2
    assert all(tokens == sorted(tokens) for _, tokens in runs)


@pytest.mark.parametrize("tokens", [16, 100])
def test_a_kind_and_a_size_are_answered_for_each_layer_that_was_tuned(serving, db, tokens):
    with made_up_job(db, "64x64x64", H100) as job:
        job.measured(WINNER, 5)
    asked = {"shape": f"{tokens}x768x2048", "kind": "experts", "dtype": "bf16"}
    page = serving(db).get("/best", params=asked).text
    answer = tiletune.best(**asked, experts=128, top_k=8, db=db)
    assert answer.problem in page and answer.config_id in page and "top 1" not in page


def test_a_users_kernel_is_left_out_of_the_built_in_kernels_mean(serving, recorded):
    page = serving(recorded).get("/best").text
    (users,) = tiletune.leaderboard(kernel=KERNEL, db=recorded)
    assert re.findall(r"<div>(.*eside) cuBLAS: <b>([\d.]+)", page) == [
        ("Beside", f"{tiletune.best(SHIPPED_SHAPE, db=recorded).vs_cublas:.3f}"),
        (
            f"{KERNEL} beside",
            f"{users.vs_cublas:.3f}",
        ),
    ]


def test_a_size_of_experts_shows_own_and_shipped_layers_and_invents_none(serving, recorded):
    client, shape = serving(recorded), "64x768x2048"
    rows = on_screen(client.get(f"/best?kind=experts&shape={shape}"))
    for layer in ({"experts": 32, "top_k": 4}, {"experts": 128, "top_k": 8}):
        assert tiletune.best(shape, kind="experts", **layer, db=recorded).config_id in rows
    for kind in ("experts", "mixed_input"):
        page = client.get(f"/best?kind={kind}&shape=16x1408x2048")
        assert not on_screen(page) and "never tuned" not in page.text


def test_the_shipped_table_leads_to_its_expert_layers(serving, db):
    client = serving(db)
    link = re.search(r'href="([^"]*)">expert layers<', client.get("/best").text)[1]
    winners = tiletune.leaderboard(kind="experts", db=SHIPPED)
    shown = on_screen(client.get(html.unescape(link)))
    assert sorted(shown) == sorted(each.config_id for each in winners)


def test_a_formula_in_the_table_stays_text(serving, db):
    with made_up_job(db, gpu=replace(STAND_IN, model=replace(STAND_IN.model, name="=1+1"))) as job:
        job.measured(WINNER, 5)
    (row,) = csv.DictReader(io.StringIO(serving(db).get("/downloads/best.csv").text))
    assert row["gpu"] == "'=1+1"


def test_downloads_are_what_the_commands_write(serving, db, tmp_path):
    client, winner = serving(db), tiletune.best(SHIPPED_SHAPE, db=SHIPPED)
    _, *tables, bundle = links(client.get(f"/best?shape={SHIPPED_SHAPE}"))
    sources = links(client.get(f"/configs/{winner.config_id}"))
    question = {"shape": SHIPPED_SHAPE, "gpu": "H100", "db": SHIPPED}
    options = [{"format": "table"}, {}, *[{"config_id": winner.config_id}] * 2]
    for link, chosen in zip(tables + sources, options, strict=True):
        file = client.get(link).raise_for_status()
        path = tmp_path / re.search('filename="(.*)"', file.headers["content-disposition"])[1]
        tiletune.export_kernel(path, **question, **chosen)
        assert file.text == path.read_text()
    (path := tmp_path / "bundle").write_bytes(client.get(bundle).content)
    assert read_bundle(path).gpu == winner.gpu
    outcomes = client.get("/api/results.csv", params={"shipped": True, "shape": SHIPPED_SHAPE})
    assert winner.config_id in outcomes.text


def test_a_swapped_and_gated_config_explains_its_pictures_and_offers_only_cuda(serving, db):
    config = SM90.config(swap_ab="yes", tile_n=64, atom_layout="1x1x1")
    with made_up_job(db, epilogue="swiglu") as job:
        job.measured(config, 5)
    client = serving(db)
    page = client.get(f"/configs/{config.id}")
    (download,) = links(page)
    assert "D[M,N/2]" in client.get(download).text
    assert "operand A here is the weights" in page.text


def test_a_users_kernel_is_downloaded_only_as_its_winners(serving, filled, tmp_path):
    client, config = serving(filled), USERS_CONFIGS[1]
    tiletune.export_kernel(path := tmp_path / "winners.py", kernel="mine.py", db=filled)
    assert client.get(links(client.get("/best"))[-1]).text == path.read_text()
    assert links(client.get(f"/configs/{config.id}")) == []
    refused = client.get("/downloads/kernel", params={"config": config.id, "problem": 5})
    assert refused.status_code == 400
    assert "your macros" in refused.text and MARKUP not in refused.text
