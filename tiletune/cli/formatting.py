"""Formats configs, counts and timings for the terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from tiletune.cli.output import new_table, print_indented, stdout
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.speedup import lead_in_words
from tiletune.model.problems.kinds import baseline_of

if TYPE_CHECKING:
    from tiletune.results.prediction.predicted import Prediction
    from tiletune.results.ranking import Result


def format_config(knobs: Mapping[str, KnobValue]) -> str:
    return " ".join(f"{name}={value}" for name, value in knobs.items())


def format_counts(counts: Mapping[str, int]) -> str:
    """Lists the statuses from the last stage (ok) back to the first (rejected)."""
    from tiletune.model.outcomes.outcome import Status

    listed = [f"{counts[status]:,} {status}" for status in reversed(Status) if counts.get(status)]
    return ", ".join(listed) or "nothing new"


_VERDICTS = {
    "faster": "{lead} {baseline}",
    "within noise": "Within noise of {baseline}",
    "slower": "{baseline} wins by {lag:.1%}",
}


def format_energy(joules: float | None) -> str:
    """In millijoules."""
    return f"{1000 * joules:,.3f}" if joules else "-"


def print_results(results: Sequence["Result"]) -> None:
    """Prints one problem's results, best first: the winner in full, the rest by what differs."""
    winner, baseline = results[0], baseline_of([results[0].kind])
    _print_winner(winner, baseline)
    columns = _columns(results, baseline)
    table = new_table(*columns)
    for result, row in zip(results, zip(*columns.values(), strict=True), strict=True):
        table.add_row(*row, style="bold" if result is winner else "")
    stdout.print(table)
    if command := next((result.command for result in results if result.command), None):
        note = f"Some timings of this size are old, as their binaries have changed. Run: {command}"
        stdout.print(note, style="yellow", soft_wrap=True)
    if winner.tflops and any(each.timed_in == "final" and not each.cublas_us for each in results):
        stdout.print(f"{baseline} cannot do this problem, so there is no ratio.", style="dim")
    if any(result.timed_in == "search" for result in results):
        note = (
            "The search times in bursts, at higher clocks than a final. Compare its times only "
            "with each other."
        )
        stdout.print(note, style="dim")


def _print_winner(winner: "Result", baseline: str) -> None:
    from tiletune.results.assessment import extras_of

    stdout.print(f"{winner.problem} on {winner.gpu}", style="bold")
    print_indented(f"{winner.family}: {format_config(winner.config)}")
    if winner.shipped:
        print_indented("Shipped with tiletune: measured on another card of this model.", "dim")
    if winner.verdict and winner.vs_cublas:
        verdict = _VERDICTS[winner.verdict].format(
            lead=lead_in_words(winner.vs_cublas), lag=1 / winner.vs_cublas - 1, baseline=baseline
        )
        colour = "green" if winner.verdict == "faster" else "yellow"
        method = "in context" if winner.in_context else "back to back"
        print_indented(f"{verdict} ({winner.cublas_us:,.2f} µs), {method}.", colour)
    if not winner.in_context:
        print_indented("An earlier tiletune timed it, with no kernel between the launches.", "dim")
    for remark in extras_of(winner):
        print_indented(remark.message)


def _columns(results: Sequence["Result"], baseline: str) -> dict[str, list[str]]:
    """By heading. A column never holds both a final's figures and the search's."""
    winner, stages = results[0], {result.timed_in for result in results}
    stage = "final" if "final" in stages else "search"

    def of_stage(cell: Callable[["Result"], str]) -> list[str]:
        return [cell(result) if result.timed_in == stage else "-" for result in results]

    time = f"{stage} µs>" if "search" in stages else "µs>"
    columns = {
        "config": [_label(result, winner) for result in results],
        time: of_stage(lambda each: f"{each.time_us:,.2f}"),
        "±>": of_stage(lambda each: f"{each.spread_us / 2:,.2f}" if each.samples > 1 else ""),
    }
    if any(result.energy_j for result in results):
        columns["mJ>"] = [format_energy(result.energy_j) for result in results]
    if winner.tflops is not None:
        columns["TFLOP/s>"] = of_stage(lambda each: f"{each.tflops:,.1f}")
        columns[f"{baseline}>"] = of_stage(lambda r: f"{r.vs_cublas:.3f}x" if r.vs_cublas else "-")
    # A terminal has room for only one of these.
    if len(stages) > 1:
        columns["search µs>"] = [f"{result.search_us:,.2f}" for result in results]
    elif winner.tflops is not None:
        columns["roofline>"] = [f"{result.vs_roofline:.0%}" for result in results]
    if len(results) > 1:
        columns["differs in"] = [_differences(result, winner) for result in results]
    return columns


def _label(result: "Result", winner: "Result") -> str:
    marks = ["(stale)"] if result.match == "stale" else []
    if result.in_context != winner.in_context:
        marks.append("(in context)" if result.in_context else "(back to back)")
    return " ".join([result.config_id, *marks])


def _differences(result: "Result", winner: "Result") -> str:
    differing = {k: v for k, v in result.config.items() if v != winner.config.get(k)}
    family = "" if result.family == winner.family else f"{result.family}: "
    return family + format_config(differing)


def print_predictions(predictions: Sequence["Prediction"]) -> None:
    """Prints one problem's predictions, the most promising first."""
    first = predictions[0]
    stdout.print(f"{first.problem} on {first.gpu}: predicted, not measured", style="bold yellow")
    for each in predictions:
        print_indented(f"{each.config_id}  {each.family}: {format_config(each.config)}")
    source = ", with shipped results" if first.shipped else ""
    stdout.print(f"Drawn from{source}: {'; '.join(first.drew_on)}.", soft_wrap=True)
    stdout.print(f"To measure it: {first.command}", soft_wrap=True)
