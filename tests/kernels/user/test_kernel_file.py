import json
from pathlib import Path

import pytest

import tiletune
from tiletune.cute.check.fields import read_description, with_implied_fields
from tiletune.evaluator.screening import screen
from tiletune.kernels.space import Space
from tiletune.kernels.user.knobs import macros, parse_value
from tiletune.kernels.user.loading import load_family

GEMM = 'tiletune.Gemm("f16", {})'.format


@pytest.mark.parametrize(
    ("changes", "line", "words"),
    [
        ({"after": "raise RuntimeError('no')"}, 11, "RuntimeError: no"),
        ({"after": "import sys\nsys.exit(3)"}, 12, "SystemExit"),
        ({"after": "def broken(:"}, 11, "SyntaxError"),
        ({"after": "del kernel"}, 1, "declares 0 kernels"),
        ({"entry": None}, 2, "'entry'"),
        ({"knob": "{}"}, 2, "'knob'"),
        ({"source": '"lost.cu"'}, 3, "there is no file"),
        ({"entry": '"stand"'}, 4, "scale.cu has no function stand"),
        ({"grid": None, "block": None}, 4, "needs a grid and a block"),
        ({"block": None}, 2, "both grid and block"),
        ({"computes": '"gemm"'}, 5, "tiletune.Gemm"),
        ({"computes": GEMM('d_major="k"')}, 5, "unknown D major"),
        ({"computes": GEMM('epilogue="swiglu"')}, 5, "has no swiglu"),
        ({"computes": GEMM("tolerance=-1")}, 5, "tolerance"),
        ({"arguments": '["x", "output"]'}, 6, "unknown argument 'output'"),
        ({"arguments": '["x", [1]]'}, 6, "a name or a number"),
        ({"knobs": '{"TIME": []}'}, 7, "TIME must have 1 to"),
        ({"knobs": '{"TIME": range(10**12)}'}, 7, "TIME must have 1 to 10,000"),
        ({"knobs": '{"TIME": [1], "a b": [1]}'}, 7, "cannot name a knob"),
        ({"knobs": '{"TIME": ["1 // x"]}'}, 7, "no comment"),
        ({"grid": "lambda TIMES: 1"}, 8, "did you mean TIME?"),
        ({"grid": "lambda n: 1"}, 8, "unknown parameter 'n'"),
        ({"grid": "lambda m: m / 3"}, 8, "whole numbers"),
        ({"grid": "lambda m: m // 0"}, 8, "grid: ZeroDivisionError"),
        ({"baseline": '{"DEPTH": 1}'}, 10, "unknown knob 'DEPTH'"),
        ({"describe": '{"tile": [1, 2]}'}, 10, "describe: tile"),
        ({"include": '["lost"]'}, 10, "there is no folder"),
        ({"flags": '"-O3"'}, 10, "a list of strings"),
        ({"compiler": '"no-such-nvcc"'}, 10, "there is no program"),
        (
            {
                "computes": 'tiletune.Reference(lambda: [][0], inputs={}, out_dtype="f32")',
                "arguments": "[]",
            },
            5,
            "the reference: IndexError",
        ),
    ],
)
def test_a_fault_in_the_file_names_its_line(cli, kernel_file, db, changes, line, words):
    path = kernel_file(**changes)
    ran = cli("tune", "--kernel", path, "--shape", 32, "--db", db)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert ran.err.startswith(f"error: {path}:{line}: ")
    assert words in ran.err
    # A job would have made it before starting any worker.
    assert not db.exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--shape", "8x8"], "give one integer"),
        (["--shape", "8", "--dtype", "f16"], "dtype is for the built-in kernels"),
        (["--shape", "8", "--set", "DEPTH=1"], "unknown scale.py knob"),
    ],
)
def test_options_that_do_not_fit_the_kernel(cli, kernel_file, db, options, words):
    ran = cli("tune", "--kernel", kernel_file(), "--db", db, *options)
    assert (ran.status, words in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("given", "spelled"),
    [
        ((128, 64), "(128,64)"),
        ("128x64", "(128,64)"),
        ([8], "(8)"),
        (True, 1),
        (" -3 ", -3),
        ("0x10", "0x10"),
        ("Swizzle< 3, 3, 3 >", "Swizzle<3,3,3>"),
        ("unsigned  int", "unsigned int"),
    ],
)
def test_a_value_has_one_spelling(given, spelled):
    assert parse_value("KNOB", str(given)) == spelled


def test_a_tuple_is_a_macro_for_each_item():
    assert macros({"T": "(4,2)", "S": "A<1,2>"}).splitlines() == [
        *("#define T 4, 2", "#define T_0 4", "#define T_1 2", "#define S A<1,2>")
    ]


def test_what_makes_results_stale(kernel_file, tmp_path):
    def fingerprint(**changes):
        return load_family(kernel_file(**changes)).fingerprint

    first = fingerprint()
    assert fingerprint(knobs='{"TIME": [1, 2]}', baseline='{"TIME": 2}', after="# Note") == first
    assert fingerprint(constraints='{"why": lambda TIME: TIME}') == first
    assert fingerprint(block="64") != first
    assert fingerprint(flags='["--use_fast_math"]') != first
    by_global = {"grid": "lambda: CTAS"}
    assert fingerprint(after="CTAS = 1", **by_global) != fingerprint(after="CTAS = 2", **by_global)
    header = tmp_path / "parts/factor.h"
    header.write_text(f"// Caf\xe9\r\n  {header.read_text()}", "latin-1")
    assert fingerprint() == first
    header.write_text("constexpr float kFactor = 3;\n")
    assert fingerprint() != first


def test_a_new_baseline_changes_no_id(kernel_file):
    before = load_family(kernel_file())
    after = load_family(kernel_file(baseline='{"TIME": 10}'))
    assert before.config(TIME=10).id == after.config().id != before.config().id


def test_constraints_and_divisibility_are_rejections_with_numbers(kernel_file):
    constraints = '{"it is short": lambda TIME: TIME < 30, "it fits": lambda m, TIME: m > TIME}'
    family = load_family(kernel_file(constraints=constraints, divisible_by="lambda TIME: TIME"))

    def reasons(size):
        operation = family.computation.operation
        screened = screen(Space.of(family, {}), range(3), "sm90", operation, size, enforce=False)
        return [rejection.failure.reason for rejection in screened.rejections]

    assert reasons(None) == ['It has TIME = 40, which breaks the constraint "it is short".']
    assert reasons((30, 0, 0)) == [
        "M = 30, and the kernel needs a multiple of 20.",
        'It has m = 30, TIME = 40, which breaks the constraint "it fits".',
    ]


def test_the_cute_example_holds_the_reported_failures_and_the_rules_catch_them(examples):
    family = load_family(examples / "cute_gemm.py")
    space, operation = Space.of(family, {}), family.computation.operation
    screened = screen(space, range(space.size), "sm90", operation)
    described = [family.describe(space.config(i), "sm90", operation) for i in range(space.size)]
    rows = (Path(__file__).parents[2] / "cases/cute_verdicts.jsonl").read_text().splitlines()
    for row in map(json.loads, rows[:7]):
        wanted = with_implied_fields(read_description(row))
        wanted = wanted._replace(problem=None, predicated=None, a_major="k", b_major="k")
        assert (described.index(wanted) in screened.passed) == (row["observed"] == "ok")


def test_init_writes_a_starter_and_overwrites_nothing(cli, tmp_path):
    path = tmp_path / 'new "folder"' / "it's mine.py"
    assert cli("init", path).status == 0
    assert load_family(path).project.source_path == str(path.with_suffix(".cu"))
    path.unlink()
    with pytest.raises(tiletune.InputError, match="exists already"):
        tiletune.init(path)
    assert not path.exists()


def test_the_header_is_where_the_command_says(cli):
    assert Path(cli("include-path").out.strip(), "tiletune/describe.hpp").is_file()
