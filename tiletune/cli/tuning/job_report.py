"""Prints a job's report, and sets the exit status."""

from itertools import groupby
from typing import TYPE_CHECKING

import typer

from tiletune.cli.formatting import format_counts, format_energy, print_results
from tiletune.cli.output import new_table, print_json, stderr, stdout
from tiletune.model.problems.kinds import baseline_of

if TYPE_CHECKING:
    from tiletune.results.ranking import Result
    from tiletune.search.job.progress.report import JobReport, ShapeReport, Total

_STOPPED = 130
_MOST_IN_FULL = 3
_MARKS = {
    "*": "Timed only in the search, in bursts, where clocks are higher than in a final.",
    "†": "Timed back to back by an earlier tiletune, and not in context.",
}


def end_with(report: "JobReport", as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    for note in report.notes:
        (stderr if as_json else stdout).print(note, style="yellow", soft_wrap=True)
    if report.state != "done":
        raise typer.Exit(_STOPPED)
    if not all(result.best if report.gpu else result.compiled for result in report.results):
        raise typer.Exit(1)


def _print_report(report: "JobReport") -> None:
    if len(report.results) > _MOST_IN_FULL:
        _print_sizes(report)
    else:
        for result in report.results:
            _print_size(result, report)
    for total in report.totals:
        if total.sizes > 1:
            stdout.print(_describe_total(total, report), style="bold", soft_wrap=True)
    _print_ranges(report)
    stdout.print(
        f"Job {report.job} {report.state} after {report.seconds:,.1f} s: "
        f"{format_counts(report.counts)}.",
        soft_wrap=True,
    )


def _print_size(result: "ShapeReport", report: "JobReport") -> None:
    if result.best:
        print_results([result.best])
    stdout.print(_coverage(result, report), soft_wrap=True)
    _print_baseline(result)
    stdout.print()


def _baseline(report: "JobReport") -> str:
    return baseline_of(result.best.kind for result in report.results if result.best)


def _print_sizes(report: "JobReport") -> None:
    winners = [result.best for result in report.results if result.best]
    has_energy = any(best.energy_j for best in winners)
    for gpu, results in groupby(report.results, lambda result: result.gpu):
        headers = "size", "calls>", "winner", "µs>", "TFLOP/s>", f"{_baseline(report)}>", "tried>"
        table = new_table(*headers, *["mJ>"] if has_energy else (), title=gpu)
        for result in results:
            best = result.best
            table.add_row(
                " ".join([result.problem, *result.names]),
                f"{result.count:,}" if result.count else "",
                best.config_id if best else "-",
                f"{best.time_us:,.2f}{_mark(best)}" if best else "-",
                f"{best.tflops:,.1f}" if best and best.tflops else "-",
                f"{best.vs_cublas:.3f}x" if best and best.vs_cublas else "-",
                f"{result.tried:,}",
                *[format_energy(best.energy_j if best else None)] if has_energy else (),
                style="yellow" if best and best.verdict == "slower" else "",
            )
        stdout.print(table)
    for mark in sorted({_mark(best) for best in winners} - {""}):
        stdout.print(f"{mark} {_MARKS[mark]}", style="dim")
    tried, valid = (sum(getattr(r, name) for r in report.results) for name in ("tried", "valid"))
    stdout.print(f"Over all sizes, {tried:,} of {valid:,} valid configs have been tried.")
    for result in report.results:
        if result.baseline:
            stdout.print(f"\n{result.problem}", style="bold")
            _print_baseline(result)


def _mark(best: "Result") -> str:
    return "†" if not best.in_context else "*" if best.timed_in == "search" else ""


def _print_ranges(report: "JobReport") -> None:
    for gpu, layers in groupby(report.ranges, lambda layer: layer.gpu):
        left = f"left to {_baseline(report)}>"
        table = new_table("layer", "M>", "kernels>", "sizes timed>", left, title=gpu)
        for layer in filter(lambda each: each.spans, layers):
            spans = layer.spans
            timed = sum(len(span.measured) for span in spans)
            lost = sum(len(span.measured) for span in spans if not span.config_id)
            kernels = len({span.config_id for span in spans} - {None})
            ends = f"{spans[0].first}..{spans[-1].last}"
            table.add_row(layer.layer, ends, *map(str, (kernels, timed, lost)))
        stdout.print(table)
    if report.ranges:
        stdout.print("`tiletune export bundle FILE` writes these kernels, and lists their ranges.")


def _describe_total(total: "Total", report: "JobReport") -> str:
    results = [result for result in report.results if result.gpu == total.gpu]
    calls = "The workload" if any(result.count for result in results) else "One call of each size"
    part = f" ({total.sizes} of {len(results)} sizes)" if total.sizes < len(results) else ""
    return (
        f"{calls}{part} takes {total.time_us:,.1f} µs on {total.gpu}, and {total.cublas_us:,.1f} "
        f"µs with {_baseline(report)}: {total.vs_cublas:.3f}x. "
        f"The geometric mean over the sizes is {total.geometric_mean:.3f}x."
    )


def _print_baseline(result: "ShapeReport") -> None:
    if (baseline := result.baseline) is None:
        return
    name = f"The baseline, {baseline.config_id},"
    if baseline.reason:
        stdout.print(f"{name} ended as {baseline.status}: {baseline.reason}", style="yellow")
    elif result.best and result.best.config_id == baseline.config_id:
        stdout.print(f"{name} is the winner.")
    elif baseline.speedup:
        took = f"took {baseline.time_us:,.2f} µs"
        stdout.print(f"{name} {took}: the winner is {baseline.speedup:.2f} times as fast.")
    if result.macros:
        stdout.print(f"\n{result.macros.rstrip()}", soft_wrap=True)


def _coverage(result: "ShapeReport", report: "JobReport") -> str:
    problem = "" if result.best else f"{result.problem}: "
    line = f"{problem}{result.valid:,} of {result.configs:,} {result.family} configs pass the rules"
    if result.valid:
        verb = "has" if result.tried == 1 else "have"
        line += f", and {result.tried:,} of those {verb} been tried"
        if 0 < result.tried < result.valid * 0.99:
            line += f" ({100 * result.tried / result.valid:.2g}%)"
    return f"{line}."
