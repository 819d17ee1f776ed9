"""The matmul operators in a Chrome trace of PyTorch's profiler, recorded with their shapes."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple, TextIO

from tiletune.model.errors import InputError, parse_failure
from tiletune.workloads.call import Call, LeftOutError, output_caveats
from tiletune.workloads.logs.aten import DAMAGED, OPERATORS, LoggedTensor, aten_call
from tiletune.workloads.tally import Tally

MARK = re.compile(r'"traceEvents"\s*:')
MAX_TRACE_CHARACTERS = 1_000_000_000

_OPERATOR = re.compile(r"aten::_?(\w*mm|weight_int\dpack_mm\w*)(_v2)?_?")
# The places of a, b, their scales, the bias and the output's type among the inputs.
_SCALED_INPUTS = (0, 1, 2, 3, 4, 6)
_SCALED_V2_INPUTS = (0, 1, 2, 5, 8, 9)
# The numbers of c10::ScalarType.
_OUTPUT_TYPES = {"5": "f16", "6": "f32", "15": "bf16", "24": "e4m3"}


class _Event(NamedTuple):
    thread: str
    start: float
    end: float
    number: int
    operator: str
    # The call, or the reason that it is left out.
    call: Call | str


def read_trace(head: str, file: TextIO, tally: Tally) -> None:
    text = head + file.read(MAX_TRACE_CHARACTERS + 1 - len(head))
    if len(text) > MAX_TRACE_CHARACTERS:
        raise InputError(
            f"it is past a trace's limit of {MAX_TRACE_CHARACTERS:,} characters: "
            "profile fewer steps"
        )
    events = _matmul_events(text)
    if not events:
        raise InputError(
            "the trace has no matmul operator: record CPU activity too, outside of CUDA graphs"
        )
    tally.unit = "event"
    for event in sorted(_once_each(events), key=lambda event: event.number):
        if isinstance(event.call, str):
            tally.leave_out(event.number, event.call)
        else:
            tally.add_logged(event.number, event.call)


def _matmul_events(text: str) -> list[_Event]:
    events: list[_Event] = []
    count = 0

    def keep_matmuls(record: dict[str, Any]) -> dict[str, Any] | None:
        """Drops each event as soon as it is parsed, so that memory holds only the text."""
        nonlocal count
        if "ph" not in record:
            return record
        count += 1
        if found := _OPERATOR.fullmatch(str(record.get("name"))):
            events.append(_event(record, count, found[1], is_v2=bool(found[2])))
        return None

    try:
        json.loads(text, object_hook=keep_matmuls)
    except (ValueError, TypeError, RecursionError) as error:
        cause = "an event has no time" if isinstance(error, TypeError) else parse_failure(error)
        raise InputError(f"the trace is damaged or cut short: {cause}") from None
    return events


def _event(record: dict[str, Any], number: int, operator: str, is_v2: bool) -> _Event:
    call: Call | str
    try:
        call = _call(operator, record.get("args", {}), is_v2)
    except LeftOutError as reason:
        call = str(reason)
    except (AttributeError, LookupError, TypeError, ValueError):
        call = DAMAGED
    start, thread = float(record.get("ts", 0)), f"{record.get('pid')} {record.get('tid')}"
    return _Event(thread, start, start + float(record.get("dur", 0)), number, operator, call)


def _once_each(events: list[_Event]) -> Iterator[_Event]:
    """One matmul may be recorded at several levels.

    Under autocast or DTensor an operator calls itself with the real types and sizes, so the inner
    one counts. Another operator within it is only its implementation.
    """
    current: _Event | None = None
    for event in sorted(events, key=lambda event: (event.thread, event.start, -event.end)):
        is_inside = current and current.thread == event.thread and event.start < current.end
        if current and not is_inside:
            yield current
        if not current or not is_inside or event.operator == current.operator:
            current = event
    if current:
        yield current


def _call(operator: str, arguments: dict[str, Any], is_v2: bool) -> Call:
    if operator not in OPERATORS:
        raise LeftOutError(f"the operator {operator!r:.40} cannot be tuned")
    if "Input Dims" not in arguments:
        raise LeftOutError("it has no sizes (profile with record_shapes=True)")
    described = (arguments.get(f"Input {key}", ()) for key in ("Dims", "Strides", "type"))
    inputs = [_tensor(*each) for each in zip_longest(*described)]
    values = dict(enumerate(arguments.get("Concrete Inputs", ())))
    if operator == "scaled_mm":
        *places, of_output = _SCALED_V2_INPUTS if is_v2 else _SCALED_INPUTS
        call = aten_call(operator, [inputs[place] for place in places])
        output = _OUTPUT_TYPES.get(values.get(of_output, ""), "bf16")
        call = call._replace(caveats=call.caveats + output_caveats(str(call.dtype), output))
    elif "add" in operator:
        # A variant with out_dtype has it before beta and alpha.
        scalars = [values.get(i) for i, each in enumerate(inputs) if each.dtype == "Scalar"]
        beta, alpha = (float(value or 1) for value in [None, None, *scalars][-2:])
        call = aten_call(operator, inputs[:3], alpha, beta)
    else:
        call = aten_call(operator, inputs[:2])
    if "Input Strides" not in arguments:
        caveat = "no strides are given, so --a-major and --b-major apply"
        call = call._replace(caveats=(*call.caveats, caveat))
    return call


def _tensor(sizes: list[Any], strides: list[Any] | None, dtype: str | None) -> LoggedTensor:
    if dtype == "TensorList":
        sizes, strides = sizes[0] if sizes else [], None
    return LoggedTensor(list(map(int, sizes)), list(map(int, strides or ())), dtype)
