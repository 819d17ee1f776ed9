import pytest

from tiletune.db.records import Scope
from tiletune.kernels.user.loading import load_family
from tiletune.search.job.budgets.forecast import forecast

KERNEL_FILE = """\
import tiletune
kernel = tiletune.Kernel(
    source="gemm.cu", entry="launch", computes=tiletune.Gemm("f32"), arguments=["d"],
    knobs={"DEPTH": [8, 16]},
)
"""


@pytest.mark.parametrize(
    ("header", "configs", "expected"),
    [
        ("cstdio", 1, "0:00:02"),
        ("cute/tensor.hpp", 1, "0:00:45"),
        ("cute/tensor.hpp", 15, "0:00:45"),
        ("cute/tensor.hpp", 16, "0:01:30"),
    ],
)
def test_idle_cores_do_not_shorten_an_nvcc_build(tmp_path, header, configs, expected):
    (tmp_path / "gemm.cu").write_text(f"#include <{header}>\nvoid launch(float* d) {{}}\n")
    (tmp_path / "gemm.py").write_text(KERNEL_FILE)
    family = load_family(tmp_path / "gemm.py")
    problem = family.problem("64x64x64")
    scope = Scope("sm90", problem.operation, problem)
    assert forecast(configs, family, scope, cpus=15, gpus=0).endswith(f"about {expected}.")
