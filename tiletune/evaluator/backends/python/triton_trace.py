"""Compiles the Triton kernels that one config launches at one size. It runs in a tracer."""

import marshal
from pathlib import Path

from triton.runtime import driver
from triton.runtime.cache import get_cache_manager

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.python.errors import explain, knobs_unused
from tiletune.evaluator.backends.python.trace import binary_of, nothing_launched, traced_arguments
from tiletune.evaluator.compiler import Binary
from tiletune.kernels.user.python.calling import Caller, returned_tensors
from tiletune.kernels.user.python.program import load
from tiletune.kernels.user.python.torch_tracing import STREAM_HANDLE, TracedTensors
from tiletune.kernels.user.python.triton_knobs import TritonSetting, applying
from tiletune.model.kernels.python_kernel import PythonKernel
from tiletune.model.kernels.user_kernel import STREAM
from tiletune.model.outcomes.outcome import Failure, Status

# Triton cuts the names of its cache's files to this length.
_LONGEST_NAME = 150


def trace(kernel: PythonKernel, cache: BinaryCache) -> Binary | Failure:
    """The binary holds the entries of Triton's cache, and how many launches the entry made."""
    assert kernel.launch
    program, launched, launches = kernel.program, driver.active.launched, 0
    launched.clear()
    tensors = TracedTensors()
    try:
        with tensors:
            caller = Caller(load(program, cache.folder), kernel.launch)
            bound = caller.bind({**traced_arguments(kernel.launch), STREAM: STREAM_HANDLE})
            with applying(setting := TritonSetting(bound.other_knobs, program.tuned_kernel)):
                result = bound.call()
            launches = setting.launches
            returned_tensors(bound.returned, result)
        failure = None if launched else nothing_launched(kernel)
        if launched and bound.has_only_those and not setting.has_reached:
            failure = knobs_unused(program)
        may_be_the_traces = tensors.has_guessed
    except (Exception, SystemExit) as error:
        failure = explain(error, program)
        may_be_the_traces = failure.status is Status.LAUNCH_ERROR and tensors.may_have_caused(error)
    # Not all can be done without values or a GPU, and then a real run has the last word.
    if failure and not (may_be_the_traces and kernel.will_run):
        return failure
    groups = {}
    for source, metadata in launched:
        name = f"{source.name[:_LONGEST_NAME]}.json"
        paths = get_cache_manager(metadata.hash).get_group(name)
        kept = (file for file in paths if file.endswith((".json", ".cubin")))
        groups[metadata.hash, name] = {file: Path(paths[file]).read_bytes() for file in kept}
    cubins = [data for each in groups.values() for f, data in each.items() if f.endswith(".cubin")]
    shared_bytes = max((metadata.shared for _, metadata in launched), default=0)
    return binary_of(kernel, marshal.dumps((groups, launches)), cubins, shared_bytes)
