"""With a stand-in for the driver: these test which launches ask for PDL."""

import pytest
from cuda.bindings import driver as bindings

from tests.support.store import SM90
from tiletune.cuda.launching import pdl
from tiletune.cuda.launching.driver_calls import Addresses, Function, Launcher
from tiletune.model.problems.problem import Problem

torch = pytest.importorskip("torch")

PROBLEM = Problem.parse("8x8x128")
ORDINARY, LAUNCHED_WITH_PDL = False, True


@pytest.fixture
def driver(monkeypatch):
    from tests.support import stand_in_driver

    monkeypatch.setattr(pdl, "_last_captured", {})
    return stand_in_driver.install(monkeypatch)


@pytest.fixture
def launcher_of(driver):
    matrices = torch.zeros(3, 8, 128, dtype=torch.bfloat16)

    def make(**knobs):
        function = Function(b"", SM90.launch(SM90.config(**knobs), "sm90", PROBLEM), 132)
        return Launcher(function, PROBLEM, Addresses(*(each.data_ptr() for each in matrices)), {})

    return make


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ([], False),
        ([ORDINARY], False),
        ([ORDINARY] * 2, False),
        ([ORDINARY, LAUNCHED_WITH_PDL], True),
    ],
)
def test_a_capture_has_pdl_only_behind_a_kernel_that_uses_it(driver, launcher_of, nodes, first):
    launcher, driver.capture, driver.nodes = launcher_of(), 1, list(nodes)
    launcher.launch(0)
    launcher.launch(0)
    driver.nodes.append(ORDINARY)
    launcher.launch(0)
    driver.capture = None
    launcher.launch(0)
    assert driver.dependent == [first, True, False, True]


def test_a_node_of_an_earlier_capture_is_not_taken_for_ours(driver, launcher_of):
    launcher, driver.capture = launcher_of(), 1
    launcher.launch(0)
    # The driver has given the same handle to a new node.
    driver.capture, driver.nodes = 2, [ORDINARY]
    launcher.launch(0)
    assert driver.dependent == [False, False]


def test_split_k_always_has_pdl_and_a_plain_launch_never(driver, launcher_of):
    driver.capture, driver.nodes = 1, [ORDINARY]
    launcher_of(split_k=2).launch(0)
    launcher_of(launch="plain").launch(0)
    assert driver.dependent == [True, False]


@pytest.mark.parametrize(
    ("query", "results"), [("cuStreamGetCaptureInfo", 6), ("cuGetProcAddress", 2)]
)
def test_a_query_that_fails_gives_a_plain_launch(driver, launcher_of, monkeypatch, query, results):
    failure = bindings.CUresult.CUDA_ERROR_NOT_SUPPORTED, *[None] * results
    monkeypatch.setattr(bindings, query, lambda *_: failure)
    launcher, driver.capture, driver.nodes = launcher_of(), 1, [ORDINARY, LAUNCHED_WITH_PDL]
    launcher.launch(0)
    assert driver.dependent == [False]


@pytest.mark.parametrize(
    ("n", "k", "has_pdl"), [(1024, 1024, True), (4096, 4096, False), (30720, 512, True)]
)
def test_a_grid_that_streams_on_part_of_the_gpu_has_no_pdl(driver, monkeypatch, n, k, has_pdl):
    asked, problem = [], Problem.parse((8, n, k))
    monkeypatch.setattr(bindings, "cuLaunchKernelEx", lambda c, *_: (asked.append(c.numAttrs),))
    function = Function(b"", SM90.launch(SM90.config(), "sm90", problem), 132)
    launcher = Launcher(function, problem, Addresses(256, 256, 256), {})
    launcher.launch(0)
    driver.capture, driver.nodes = 1, [ORDINARY, LAUNCHED_WITH_PDL]
    launcher.launch(0)
    assert asked == [has_pdl] * 2
