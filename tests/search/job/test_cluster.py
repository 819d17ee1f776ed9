"""Jobs on a real Ray cluster of several nodes, with stand-ins for the GPUs."""

import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from itertools import pairwise

import psutil
import pytest
from sqlalchemy import text

import tiletune
from benchmarks.two_nodes import launch_through_server
from tests.support.cluster import local_cluster
from tests.support.stand_in import ScriptedFamily, runs_in
from tiletune.db.engine.database import reading

SHAPE = "64x64x64"
STATUS_OF = {"slow": "ok", "refused": "launch_error", "bad_source": "compile_error"}
TIMES = range(100, 1700, 40)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as started:
        yield started


@pytest.fixture
def start(cluster, tmp_path):
    started = []

    def start_driver(db, *arguments, on=cluster):
        driver = subprocess.Popen(
            [sys.executable, "-m", "tests.support.stand_in_cli", *map(str, arguments), "--json"],
            cwd=tmp_path,
            env=on.environment | {"TILETUNE_DB": str(db)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(driver)
        return driver

    yield start_driver
    for driver in started:
        driver.kill()
        driver.communicate()


def tune(cluster, acts, times):
    knobs = f"--set=act={','.join(acts)}", f"--set=time={','.join(map(str, times))}"
    options = "--family=scripted", "--strategy=exhaustive", f"--ray={cluster.address}", "--cpus=3"
    return "tune", "--shape", SHAPE, *options, *knobs


def wait_until(condition):
    give_up = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def finish(driver):
    output, errors = driver.communicate()
    assert driver.returncode == 0, errors
    return json.loads(output)


def wait_for_notice(driver, notice):
    assert any(notice in line for line in driver.stderr)


def keep_gpu_nodes(cluster, count):
    while len(cluster.nodes) - 1 > count:
        cluster.kill_node(cluster.nodes[-1])
    while len(cluster.nodes) - 1 < count:
        cluster.add_node(cpus=1)


def test_a_job_asks_for_the_gpu_that_a_cluster_lacks(cluster, start, db):
    keep_gpu_nodes(cluster, 0)
    driver = start(db, *tune(cluster, ["sound"], [1]))
    wait_for_notice(driver, "Waiting for a GPU: no node declares one")
    wait_until(lambda: cluster.pending("GPU") == 1)

    # As an autoscaler would.
    keep_gpu_nodes(cluster, 1)
    assert finish(driver)["counts"]["ok"] == 1


def test_a_job_and_another_ray_program_never_share_a_gpu(cluster, start, db, tmp_path):
    keep_gpu_nodes(cluster, 2)
    flags = [tmp_path / f"gpu-{index}" for index in range(2)]

    def take_both_gpus():
        for flag in flags:
            cluster.occupy(flag, num_gpus=1)
        wait_until(lambda: all(flag.read_text() for flag in flags))
        assert [flag.read_text() for flag in flags] == ["[]", "[]"]
        return len(runs_in(tmp_path))

    def leave_once_the_job_waits(runs):
        wait_for_notice(driver, "Waiting for a free Stand-in GPU")
        wait_until(lambda: cluster.pending("GPU") == 2)
        assert len(runs_in(tmp_path)) == runs
        for flag in flags:
            flag.unlink()

    (crawl := tmp_path / "crawl").touch()
    take_both_gpus()
    driver = start(db, *tune(cluster, ["slow"], TIMES))
    leave_once_the_job_waits(runs=0)
    wait_until(lambda: len({run[0] for run in runs_in(tmp_path)}) == 2)
    runs = take_both_gpus()
    crawl.unlink()
    wait_until(lambda: cluster.pending("GPU") == 2)
    assert len(runs_in(tmp_path)) == runs < len(TIMES)
    for flag in flags:
        flag.unlink()
    assert finish(driver)["counts"]["ok"] == len(TIMES)


def test_a_card_stays_reserved_while_its_process_is_replaced(cluster, start, db, tmp_path):
    keep_gpu_nodes(cluster, 1)
    driver = start(db, *tune(cluster, ["hang"], [1]), "--deadline=2")
    wait_until(lambda: runs_in(tmp_path))
    cluster.occupy(flag := tmp_path / "gpu", num_gpus=1)
    wait_until(flag.read_text)

    hung = [int(run[5]) for run in runs_in(tmp_path) if run[2] == "hang"]
    assert (len(set(hung)), flag.read_text()) == (2, "[]")
    flag.unlink()
    assert json.loads(driver.communicate()[0])["counts"]["timeout"] == 1


def test_a_job_that_waits_for_cores_gives_its_gpu_back(cluster, start, db, tmp_path):
    keep_gpu_nodes(cluster, 1)
    cores = [tmp_path / f"core-{index}" for index in range(3)]
    for flag in cores:
        cluster.occupy(flag, num_cpus=1)
    wait_until(lambda: all(flag.read_text() for flag in cores))
    driver = start(db, *tune(cluster, ["sound"], [1]))
    wait_until(cluster.workers)
    wait_until(lambda: cluster.pending("CPU") and not cluster.workers())

    cluster.occupy(gpu := tmp_path / "gpu", num_gpus=1)
    wait_until(gpu.read_text)
    for flag in [gpu, *cores]:
        flag.unlink()
    assert finish(driver)["counts"]["ok"] == 1


@pytest.mark.slow
def test_a_long_job_lets_a_short_one_through_and_both_finish(cluster, start, db, tmp_path):
    keep_gpu_nodes(cluster, 2)
    (crawl := tmp_path / "crawl").touch()
    long = start(db, *tune(cluster, ["slow"], range(100, 160)))
    wait_until(lambda: len({run[0] for run in runs_in(tmp_path)}) == 2)
    short = start(tmp_path / "other.db", *tune(cluster, ["sound"], [1]))

    assert finish(short)["counts"]["ok"] == 1
    assert long.poll() is None
    crawl.unlink()
    assert finish(long)["counts"]["ok"] == 60
    spans = sorted((run[0], float(run[3]), float(run[4])) for run in runs_in(tmp_path))
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(spans))


def test_a_job_from_the_server_runs_on_the_node_with_the_gpu(cluster, db):
    keep_gpu_nodes(cluster, 1)
    best = launch_through_server(cluster, "tests.support.stand_in_cli", db)
    assert (best["gpu"], best["timed_in"]) == ("Stand-in GPU", "final")


def test_killing_a_worker_a_node_and_the_driver_loses_nothing(cluster, start, any_db, tmp_path):
    keep_gpu_nodes(cluster, 2)
    chance = random.Random(isinstance(any_db, str))
    kills = chance.sample(["worker", "node", "driver"], 3)
    moments = sorted(chance.sample(range(3, 50), 3))

    driver = start(any_db, *tune(cluster, STATUS_OF, TIMES))
    for kill, moment in zip(kills, moments, strict=True):
        wait_until(lambda m=moment, d=driver: len(runs_in(tmp_path)) >= m or d.poll() is not None)
        assert driver.poll() is None, driver.communicate()
        if kill == "worker":
            wait_until(cluster.workers)
            chance.choice(cluster.workers()).kill()
        elif kill == "node":
            cluster.kill_node(chance.choice(cluster.nodes[1:]))
        else:
            driver.kill()
            driver.wait()
            assert tiletune.jobs(db=any_db)[0].state == "interrupted"
            driver = start(any_db, "resume", 1)
    output, errors = driver.communicate()
    assert driver.returncode == 0, errors

    undisturbed = [
        (ScriptedFamily().config(act=act, time=time_us).id, status)
        for act, status in STATUS_OF.items()
        for time_us in TIMES
    ]
    every_row = "SELECT config_id, 'ok' FROM measurements UNION ALL "
    with reading(any_db) as connection:
        stored = connection.execute(text(f"{every_row} SELECT config_id, status FROM failures"))
        assert Counter(map(tuple, stored)) == Counter(undisturbed)
    assert json.loads(output)["results"][0]["best"]["config"] == {"act": "slow", "time": TIMES[0]}
    assert [job.state for job in tiletune.jobs(db=any_db)] == ["done"]
    wait_until(lambda: not cluster.workers())


def test_a_job_whose_own_node_dies_fails_and_blames_no_config(start, db, tmp_path):
    with local_cluster() as doomed:
        doomed.add_node(cpus=1)
        doomed.environment["STAND_IN_EXIT_S"] = "1"
        driver = start(db, *tune(doomed, ["slow"], TIMES), on=doomed)
        wait_until(lambda: runs_in(tmp_path))
        psutil.Process(doomed.nodes[0]).kill()
        errors = driver.communicate(timeout=90)[1]

    assert driver.returncode == 1
    assert "the Ray node that this job runs on has died" in errors
    assert tiletune.failures(db=db) == []


def test_each_model_is_tuned_for_itself_and_nodes_may_join(cluster, start, db, tmp_path):
    keep_gpu_nodes(cluster, 1)
    usual = cluster.nodes[-1]
    cluster.add_node(cpus=1, model="Other GPU")
    driver = start(db, *tune(cluster, ["slow"], TIMES))
    wait_until(lambda: len({run[0] for run in runs_in(tmp_path)}) == 2)
    cluster.kill_node(usual)
    cluster.add_node(cpus=1, DRIVER_SEEMS_TO_HAVE="another tiletune")
    cluster.add_node(cpus=1)
    report = json.loads(driver.communicate()[0])

    assert [(each["gpu"], each["tried"]) for each in report["results"]] == [
        ("Other GPU", 40),
        ("Stand-in GPU", 40),
    ]
    assert report["counts"]["ok"] == 80
    assert {each.gpu for each in tiletune.leaderboard(SHAPE, db=db)} == {
        "Other GPU",
        "Stand-in GPU",
    }
    assert any("left the cluster" in note for note in report["notes"])
    assert any("this driver has another tiletune" in note for note in report["notes"])


def test_each_model_gets_its_own_card_on_a_node_that_has_both(cluster, start, db, tmp_path):
    keep_gpu_nodes(cluster, 0)
    cluster.add_node(cpus=1, gpus=2, model="Other GPU")
    finish(start(db, *tune(cluster, ["sound"], [1, 2])))
    keep_gpu_nodes(cluster, 0)

    query = (
        "SELECT DISTINCT name, card FROM measurements "
        "JOIN scopes ON scopes.id = scope_id JOIN gpus ON gpus.id = gpu_id"
    )
    with reading(db) as connection:
        cards = sorted((model, card[-1]) for model, card in connection.execute(text(query)))
    assert cards == [("Other GPU", "0"), ("Stand-in GPU", "1")]


@pytest.mark.parametrize(
    "address", ["local", "", "host", "ray://host:10001", "host:1/x", "h:99999"]
)
def test_an_address_that_is_no_cluster_is_refused(cli, db, address):
    ran = cli("tune", "--shape", SHAPE, "--ray", address, "--db", db)
    assert (ran.status, "--ray takes the head's HOST:PORT" in ran.err) == (2, True)
    assert not db.exists()


def test_a_head_that_is_not_there_is_reported_at_once(start, db):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        driver = start(db, "tune", "--shape", SHAPE, f"--ray=127.0.0.1:{closed.getsockname()[1]}")
        assert "cannot join the Ray cluster" in driver.communicate()[1]
    assert driver.returncode == 2
