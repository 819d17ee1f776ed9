import os
import re
from functools import partial

import pytest

# A GPU host that only runs `pytest -m gpu` may lack it.
if not os.environ.get("TILETUNE_REQUIRE_SERVICES"):
    pytest.importorskip("selenium")

from selenium.webdriver.support.select import Select

import tiletune
from tests.dashboards import chromium
from tests.dashboards.made_up import MARKUP, MODEL, TOKEN, WINNER
from tests.dashboards.recorded import KERNEL
from tests.support.store import SM90, made_up_job
from tiletune.db.engine.transactions import transact
from tiletune.db.writes.job_control import beat


class Tab:
    def __init__(self, driver, url):
        self.driver, self.url = driver, url
        self.wait_until = partial(chromium.wait_until, driver)

    def open(self, path):
        chromium.open_page(self.driver, self.url + path)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, words):
        """The first link with those words, once a page has one."""
        self.wait_until(lambda: self.driver.find_elements("partial link text", words))[0].click()

    def texts(self, selector):
        """In one step, because a live page may be replaced between two."""
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return [text.strip() for text in self.driver.execute_script(script, selector)]

    def wait_for(self, selector, words):
        self.wait_until(lambda: any(words in text for text in self.texts(selector)))

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def signed_in(self, path, token=TOKEN):
        self.open("/sign-in")
        self.run("localStorage.setItem('tiletune-token', arguments[0])", token)
        self.open(path)

    def emulate(self, command, **settings):
        self.driver.execute_cdp_cmd(command, settings)

    def resize(self, width):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.emulate("Emulation.setDeviceMetricsOverride", **screen)

    def network(self, latency=0, offline=False):
        self.emulate("Network.enable")
        speeds = {"downloadThroughput": -1, "uploadThroughput": -1}
        self.emulate("Network.emulateNetworkConditions", offline=offline, latency=latency, **speeds)


@pytest.fixture(scope="module")
def driver():
    if not chromium.is_installed():
        give_up = pytest.fail if os.environ.get("TILETUNE_REQUIRE_SERVICES") else pytest.skip
        give_up("needs Debian's chromium and chromium-driver packages")
    with chromium.open_chromium() as driver:
        yield driver


@pytest.fixture
def tab(driver, switch):
    yield (tab := Tab(driver, switch.url))
    tab.network()
    tab.emulate("Emulation.clearDeviceMetricsOverride")
    driver.execute_script("localStorage.clear()")
    driver.delete_all_cookies()
    driver.get("about:blank")
    # The tests send a wrong token and a wrong job, and go offline, on purpose.
    logged = [entry["message"] for entry in driver.get_log("browser")]
    assert [line for line in logged if not re.search("status of 40[01]|DISCONNECTED", line)] == []


def test_from_the_sorted_winners_through_a_heat_map_to_a_failures_why(tab, serving, recorded):
    serving(recorded)
    winners = sorted(tiletune.leaderboard(db=recorded), key=lambda each: -each.vs_cublas)
    tab.open("/best")
    assert len(tab.texts("#roofline circle")) == 2 * len(winners) == 8
    tab.click("vs baseline")
    tab.wait_for("th[aria-sort=descending]", "vs baseline")
    assert tab.texts("#winners .name") == [each.problem for each in winners]
    tab.click(KERNEL)
    tab.wait_for("h2", "Which knobs matter")
    tab.click("DEFECT")
    tab.wait_for("#heat-map .title", "DEFECT")
    assert {"✕ fault", "✕ timeout", "✕ wrong_result", "rejected"} < set(tab.texts("#heat-map td"))
    tab.click("✕ fault")
    tab.wait_for("#why", "cudaErrorIllegalAddress")
    assert "DEFECT=illegal_address" in tab.texts("#knobs dt")
    tab.find(".command").click()
    selected = tab.run("return getSelection().toString()").strip()
    assert selected == tiletune.why(tab.texts("h1 .id")[0], db=recorded).reproduce


def test_a_resumed_job_leads_to_its_wrong_results(tab, serving, recorded):
    serving(recorded)
    tab.open("/jobs/1")
    assert tab.texts("#funnel .n") == ["77", "77", "75", "72"]
    assert tab.texts("#funnel a") == ["1 fault", "1 timeout", "3 wrong_result"]
    tab.click("3 wrong_result")
    tab.click("DEFECT=write_past_output")
    tab.wait_for(".shared", "DEFECT=write_past_output")
    assert len(tab.texts("#failures tbody tr")) == 1


def test_two_ticks_compare_an_expert_layers_fastest(tab, serving, recorded):
    serving(recorded)
    tab.open("/best?kind=experts")
    tab.click("32 experts, top 4")
    tab.wait_for("#leaders", "vs PyTorch")
    for box in tab.driver.find_elements("css selector", "[data-pick]")[:2]:
        box.click()
    first, second = tiletune.leaderboard(kind="experts", top=2, db=recorded)
    tab.wait_for(".lead", f"{first.config_id} took")
    differing = [name for name, value in first.config.items() if second.config[name] != value]
    assert tab.texts("#comparison .differs th") == differing


def test_a_menu_keeps_the_focus_and_agrees_with_the_chart_after_back(tab, serving, filled):
    serving(filled)
    tab.open("/problems/5?x=DEPTH")
    Select(tab.find("[name=x]")).select_by_value("ATOM")
    tab.wait_for("#heat-map .title[colspan]", "ATOM")
    tab.wait_until(lambda: tab.run("return document.activeElement.name") == "x")
    assert tab.texts("#heat-map [scope=col]") == [MARKUP, "Swizzle<3,3,3>"]
    assert MARKUP in tab.texts("h1")[0] and not tab.texts("#planted")
    tab.driver.back()
    tab.wait_for("#heat-map .title[colspan]", "DEPTH")
    assert tab.find("[name=x]").get_property("value") == "DEPTH"


def test_signing_in_launching_cancelling_and_resuming(tab, serving, db, kernel_file):
    serving(db, is_local=False, kernels=[kernel_file])
    tab.open("/launch")
    tab.find("[name=token]").send_keys("wrong\n")
    tab.wait_for("[role=alert]", "not this server's token")
    tab.find("[name=token]").clear()
    tab.find("[name=token]").send_keys(f"{TOKEN}\n")
    tab.wait_for("#launch", "Launch a job")
    tab.find("[name=shape]").send_keys("64\n128")
    tab.find("[name=trials]").send_keys("2\n")
    tab.wait_for("[name=shape] + .mistake", "is not MxNxK")
    Select(tab.find("[name=tuned]")).select_by_visible_text("scale.py")
    assert tab.texts("#axes") == ["M"]
    Select(tab.find("[data-knob=ATOM]")).select_by_index(1)
    tab.find("#launch button").click()
    tab.wait_for("h1", "queued")
    order = tiletune.jobs(db=db)[0].request["order"]
    assert (len(order["sizes"]), order["trials"]) == (2, 2)
    assert order["knobs"] == {"ATOM": ["Swizzle<2,3,3>"]}
    tab.run("window.confirm = () => true")
    tab.network(offline=True)
    tab.find("#cancel").click()
    tab.wait_for("#refused", "The server does not answer")
    tab.network()
    tab.find("#cancel").click()
    tab.wait_for("h1", "cancelled")
    tab.find("#resume").click()
    tab.wait_for("h1", "queued")


@pytest.mark.usefixtures("without_transformers")
def test_an_uploaded_model_is_previewed_launched_once_and_kept_for_back(tab, serving, db, tmp_path):
    serving(db)
    (path := tmp_path / "config.json").write_text(MODEL)
    tab.signed_in("/launch")
    Select(tab.find("[name=tuned]")).select_by_value("family:sm90")
    tab.find("[name='sm90:stages']").send_keys("3,4")
    tab.find("[name=file]").send_keys(str(path))
    tab.wait_for("[name=tokens] + .mistake", "depend on the tokens")
    tab.find("[name=tokens]").send_keys("16")
    tab.wait_for("#preview", "Predicted")
    previewed = tab.texts("#preview td:first-child")
    # The second click comes once the job is queued, and before its page has come.
    tab.network(latency=100)
    tab.run("setInterval(() => document.querySelector('#launch button').click(), 10)")
    tab.wait_for("h1", "queued")
    tab.network()
    (job,) = tiletune.jobs(db=db)
    assert job.request["problems"] == previewed
    tab.driver.back()
    tab.wait_for("#preview", "Predicted")
    kept = [tab.find(f"[name='{name}']").get_property("value") for name in ("sm90:stages", "shape")]
    assert kept == ["3,4", MODEL]


def test_the_form_has_the_options_of_the_chosen_kind_and_keeps_them_for_back(tab, serving, db):
    def choose(name, value):
        Select(tab.find(f"[name={name}]:enabled")).select_by_value(value)

    serving(db)
    tab.signed_in("/launch")
    choose("tuned", "family:sm90")
    choose("dtype", "e4m3")
    choose("kind", "mixed_input")
    assert tab.texts("[name=dtype]:enabled option") == ["default: bf16", "bf16", "f16"]
    tab.find("[name=shape]").send_keys("16x256x256")
    tab.find("#launch button").click()
    tab.wait_for("[name=weights] + .mistake", "needs weights")
    choose("weights", "mxfp4")
    choose("dtype", "f16")
    tab.find("#launch button").click()
    tab.wait_for(".lead", "16x256x256 f16, mxfp4 weights")
    tab.driver.back()
    tab.wait_for("#preview", "16x256x256 f16, mxfp4 weights")
    # A workload names its own kinds.
    tab.find("[name=shape]").send_keys(",")
    assert not tab.find("[name=kind]").is_displayed()
    assert tab.find("[name=dtype]:enabled").get_property("value") == "e4m3"


def test_a_token_that_the_server_no_longer_has_is_dropped(tab, serving, db):
    serving(db)
    tab.signed_in("/", token="of-an-earlier-server")
    tab.wait_for("#sign-in-link:not([hidden])", "Sign in")
    assert not tab.find("#sign-out").is_displayed()


def test_a_jobs_page_follows_it_and_keeps_the_focus(tab, serving, db):
    serving(db)
    with made_up_job(db) as job:
        job.measured(SM90.config(), 20.0)
        progress = {"stage": "searching", "fraction": 0.25, "seconds_left": 90}
        beating = {"job": 1, "claims": 1, "progress": progress, "gpu": job.scope.gpu.name}
        transact(job.engine, partial(beat, **beating))
        tab.open("/jobs/1")
        tab.wait_for(".facts", "25% searching, 1 min 30 s left")
        tab.run("(window.focused = document.querySelector('#sizes a')).focus()")
        job.measured(WINNER, 10.0)
    tab.wait_for("h1", "done")
    assert len(tab.texts("#best-so-far circle")) == 2
    assert tab.texts("#funnel .n")[-1] == "2" and not tab.texts("#cancel")
    assert tab.run("return document.activeElement === window.focused")


def test_the_figures_are_in_view_on_a_phone_and_at_1280_px(tab, serving, recorded):
    cut_off = (
        "return [document.documentElement, ...document.querySelectorAll('.table, .pictures > *')]"
        ".filter((box) => box.scrollWidth > box.clientWidth).length"
    )
    serving(recorded)
    (fault,) = tiletune.failures(status="fault", db=recorded)
    winner = tiletune.best("768x768x3072", db=recorded)
    figures = dict.fromkeys(["/best", "/best?shipped=true", "/jobs/2"], "td .ratio") | {
        f"/configs/{fault.config_id}": "#history .fault",
        f"/configs/{winner.config_id}": "#why .ratio",
    }
    for path, figure in figures.items():
        tab.open(path)
        for width in (390, 1280):
            tab.resize(width)
            assert not tab.run(cut_off) and tab.find(figure).is_displayed(), (path, width)


def test_a_heat_map_that_is_too_wide_opens_at_its_fastest_cell(tab, serving, recorded):
    serving(recorded)
    tab.resize(300)
    tab.open("/best?shape=768x768x3072")
    tab.open(tab.find(".name a").get_dom_attribute("href") + "?x=cluster&y=stages")
    star, card = tab.find("#heat-map b").rect, tab.find(".table:has(#heat-map)").rect
    assert tab.find("#heat-map").rect["width"] > card["width"]
    assert card["x"] < star["x"] < card["x"] + card["width"] - star["width"]
