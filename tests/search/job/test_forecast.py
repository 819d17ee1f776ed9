import pytest

from tiletune.db.records import Scope
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.kernels.user.loading import load_family
from tiletune.model.problems.problem import Problem
from tiletune.search.job.budgets.forecast import forecast
from tiletune.search.strategies.candidates import Candidates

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
    space = Space.of(family, {"DEPTH": range(1, 17)})
    assert forecast(Candidates(space, range(16), []), configs, scope, cpus=15, gpus=0).endswith(
        f"about {expected}."
    )


def test_configs_that_share_a_source_count_as_one_compile():
    family, problem = FAMILIES["sm90"], Problem(2048, 2048, 2048)
    one_each = {knob.name: knob.default for knob in family.knobs}
    varied = {"stages": range(1, 9), "cta_order": ["row", "column"], "cta_group": [1, 8, 16]}
    candidates = Candidates(Space.of(family, one_each | varied), range(48), [])
    scope = Scope("sm90", problem.operation, problem)
    assert forecast(candidates, 48, scope, cpus=1, gpus=0).endswith("about 0:00:06.")
