"""A small store of MADE-UP outcomes, with text in it that would be markup or a formula."""

import json
from dataclasses import replace

from tests.support.stand_in import STAND_IN
from tests.support.store import FAULT, SM90, made_up_job
from tiletune.db.records import Scope, StoredKernel
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Status, Timing
from tiletune.model.problems.kinds.opaque import Opaque
from tiletune.model.problems.problem import Problem

TOKEN = "the-right-token"
WITH_TOKEN = {"authorization": f"Bearer {TOKEN}"}

MARKUP = "<a href='/planted' id=planted>x</a>"
SHAPE, LARGE_SHAPE = "512x512x512", "1024x1024x1024"
TIMES_US = {
    SM90.config(tile_n=128, stages=3): 10.0,
    SM90.config(tile_n=128, stages=4): 11.0,
    SM90.config(tile_n=192, stages=3): 20.0,
    SM90.config(tile_n=192, stages=4): 22.0,
    SM90.config(tile_n=128, stages=3, cta_group=1): 12.0,
}
WINNER = next(iter(TIMES_US))
CRASHED = SM90.config(tile_n=256, stages=3)
UNCOMPILED = SM90.config(tile_n=256, stages=4)
# The winner, but for stages that do not fit. With a narrow tile they do.
REJECTED = SM90.config(tile_n=128, stages=9)
DEEP = SM90.config(tile_n=32, stages=9)
OF_OLDER_SOURCE = SM90.config(tile_n=96, stages=3)
COMPILE_ERROR = Failure(
    Status.COMPILE_ERROR,
    "static-assert",
    f"=1+1 {MARKUP}",
    "mend it",
    {"log": f"</pre>{MARKUP} needle 100%"},
)
USERS_CONFIGS = [
    Config(f"00000000000{n}", "mine.py", {"ATOM": atom, "DEPTH": depth})
    for n, (atom, depth) in enumerate([("Swizzle<3,3,3>", 1), (MARKUP, 1), (MARKUP, 2)])
]

MODEL = json.dumps(
    {
        "model_type": "llama",
        "hidden_size": 512,
        "intermediate_size": 1024,
        "num_attention_heads": 8,
        "num_hidden_layers": 2,
        "vocab_size": 2048,
    },
    indent=2,
)
MOE_MODEL = json.dumps(
    json.loads(MODEL) | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
)
KERNEL_FILE = """\
import tiletune
kernel = tiletune.Kernel(
    source="scale.cu",
    entry="scale",
    computes=tiletune.Reference(lambda x: x, inputs={"x": ("f32", lambda m: m)}, out_dtype="f32"),
    arguments=["x", "out"],
    knobs={"DEPTH": [1, 2], "ATOM": ["Swizzle<3,3,3>", "Swizzle<2,3,3>"]},
    grid=1,
    block=32,
)
"""


def fill(db):
    """Three jobs: two sizes of a built-in kernel, and a user's kernel on a second GPU."""
    with made_up_job(db, SHAPE) as job:
        with job.writer.batch():
            job.measured(DEEP, 30.0)
            for config, time_us in reversed(TIMES_US.items()):
                job.compiled(config)
                job.measured(config, time_us)
            job.measured(OF_OLDER_SOURCE, 1.0, version="older")
            job.failed(CRASHED, FAULT)
            job.writer.add_failure(job.scope, OF_OLDER_SOURCE, "oldest", FAULT)
            version = job.fingerprint(UNCOMPILED)
            job.writer.add_failure(job.any_problem, UNCOMPILED, version, COMPILE_ERROR)
        job.rejected(REJECTED)
        job.rejected(SM90.config(stages=10))
        job.rejected(SM90.config(stages=11), rules_edition="older")
        job.final((12.0,) * 21, {WINNER: 15.0})
    with made_up_job(db, LARGE_SHAPE) as job:
        job.measured(WINNER, 50.0)
        job.measured(WINNER, 40.0)
        job.final((60.0,) * 21, {WINNER: 40.0})
    gpu = replace(STAND_IN, model=replace(STAND_IN.model, name=f"Stand-in GPU {MARKUP}"))
    with made_up_job(db, gpu=gpu) as job:
        operation = Opaque(kernel="mine.py")
        scope = Scope("sm90", operation, Problem(4096, 0, 0, 1, operation), gpu.model)
        knobs = {"ATOM": ["Swizzle<3,3,3>", MARKUP], "DEPTH": [1, 2]}
        job.writer.set_kernel(scope.for_any_problem, StoredKernel(None, "v", "", {}, knobs, {}))
        for time_us, config in enumerate(USERS_CONFIGS, start=5):
            job.writer.add_measurement(scope, config, "v", Timing((float(time_us),)))
