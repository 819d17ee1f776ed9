import os
import subprocess
import sys

import psutil
import pytest

LOOPBACK = "import os; os.environ['RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER'] = '0'"
START = """
from tiletune.evaluator.workers.local_ray import local_ray
import ray
def must_not_start(**options):
    raise SystemExit("ray.init was reached")
ray.init = must_not_start
{then}
with local_ray(1):
    pass
"""


@pytest.mark.parametrize("script", ["dashboard/dashboard.py", "/monitor.py", "/log_monitor.py"])
def test_neither_the_process_that_probes_clouds_nor_a_monitor_is_started(shared_ray, script):
    commands = [" ".join(child.cmdline()) for child in psutil.Process().children()]
    assert any("raylet" in command for command in commands)
    assert not any(script in command.split(" --")[0] for command in commands)


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [
        ("", "", "default network settings"),
        (LOOPBACK, "del ray._private.node.Node.start_api_server", "cannot be kept on loopback"),
    ],
)
def test_a_ray_that_would_leave_loopback_is_refused(first, then, cause):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [sys.executable, "-c", first + START.format(then=then)]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert cause in ran.stderr


STOPPED_EARLY = """
import signal, sys, tiletune
from tiletune.evaluator.workers import local_ray
def stop_after_the_import():
    sys.modules["ray"].init = lambda **_: print("ray.init was reached")
    signal.raise_signal(signal.SIGTERM)
local_ray.keep_stdout_clean = stop_after_the_import
print(tiletune.tune("64x64x64", arch="sm90", db=sys.argv[1]).state)
"""


def test_a_job_that_is_stopped_while_ray_is_imported_does_not_start_it(db):
    command = [sys.executable, "-c", STOPPED_EARLY, db]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.stdout == "interrupted\n", ran.stderr
