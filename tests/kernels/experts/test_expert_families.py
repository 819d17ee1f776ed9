"""The families for expert layers and grouped GEMMs, as far as that goes with no GPU."""

import re
from itertools import islice
from math import ceil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tiletune
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.screening import rejection_of, screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.kernels.chain import evaluate
from tiletune.model.problems.problem import Problem
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.opening import opening_of

EXPERTS, GROUPED = FAMILIES["sm90_experts"], FAMILIES["sm90_grouped"]
QWEN = {"kind": "experts", "experts": 128, "top_k": 8}
BLOCK = {"dtype": "e4m3", "epilogue": "block_scales"}


def rejection(shape, knobs, **variant):
    problem = Problem.parse(shape, **QWEN | variant)
    config = EXPERTS.config(**knobs)
    return rejection_of(EXPERTS, config, "sm90", problem.operation, problem.extents)


@pytest.mark.parametrize(
    ("family", "variant", "knobs"),
    [
        (
            EXPERTS,
            QWEN | BLOCK | {"activation": "swiglu_oai", "epilogue": "block_scales,bias"},
            {"tile_n": 8, "cluster": "1x2", "down_tile_n": 8, "down_schedule": "pingpong"},
        ),
        (GROUPED, {"kind": "grouped", "dtype": "f16"}, {"tile_n": 8}),
    ],
)
def test_it_compiles_and_each_step_has_its_kernels_parameters(binaries, family, variant, knobs):
    kernel = family.kernel(family.config(**knobs), "sm90", Problem.parse(None, **variant).operation)
    build = compile_kernel(kernel, "sm90", binaries).build
    # The sort's static shared memory is no part of the GEMMs'.
    most_bytes = max(step.shared_bytes for step in kernel.launch.steps)
    assert build.spill_bytes == 0 and most_bytes <= build.shared_bytes <= most_bytes + 1024
    for step in kernel.launch.steps:
        name = "ENTRY" if step.persistent else step.entry
        parameters = re.search(rf"\n    {name}\((.*?)\) {{", kernel.source, re.DOTALL)[1]
        count = parameters.count(",") + 1 + 3 * ("ROUTING_PARAMETERS" in parameters)
        assert len(step.arguments) == count, step.entry


@pytest.mark.parametrize(
    ("shape", "knobs", "variant", "rule", "words"),
    [
        ("16x768x2048", {"stages": 9}, {}, "shared-memory", "stages = 4"),
        ("16x768x2048", {"down_stages": 9}, {}, "shared-memory", "The down GEMM.*down_stages = 4"),
        ("16x768x2048", {"tile_m": 64}, {}, "source-limit", "half is up"),
        ("16x768x2048", {"down_cluster": "2x1"}, {}, "source-limit", "down_cluster = 1x1"),
        ("16x768x2048", {"down_tile_m": 96}, {}, "tile-not-divisible", "down_tile_m = 128"),
        ("16x768x2048", {"tile_k": 64}, BLOCK, "source-limit", "tile_k = 128"),
        ("16x772x2048", {}, {}, "expert-size-misaligned", "pad it to 776"),
        ("16x192x2048", {}, BLOCK, "expert-size-misaligned", "pad it to 256"),
        ("16x1440x2880", {}, {"weights": "mxfp4"}, "expert-size-misaligned", "tune N = 1,472"),
        ("3000000x8x8", {}, {}, "too-many-tokens", "24,000,000 pairs"),
        ("16x768x2048", {}, {"weights": "nvfp4"}, "unsupported-experts", "nvfp4 weights"),
        ("16x768x2048", {}, {"dtype": "e4m3"}, "unsupported-experts", "row_scales"),
        ("16x768x2048", {}, {"experts": 1025}, "unsupported-experts", "1,024 experts"),
    ],
)
def test_a_rejection_names_the_gemm_and_the_fix(shape, knobs, variant, rule, words):
    failure = rejection(shape, knobs, **variant)
    assert failure.cause == rule and re.search(words, f"{failure.reason} {failure.fix}")


@pytest.mark.parametrize("knob", ["stages", "down_stages"])
def test_no_validate_lifts_the_rules_of_each_gemm_but_not_those_on_sizes(knob):
    operation, config = Problem.parse(None, **QWEN).operation, EXPERTS.config(**{knob: 9})
    assert screen(Space.around(EXPERTS, config), [0], "sm90", operation, enforce=False).warned
    assert not rejection_of(EXPERTS, config, "sm90", operation, (16, 768, 2048), enforce=False)
    assert rejection_of(EXPERTS, config, "sm90", operation, (16, 772, 2048), enforce=False)


@pytest.mark.parametrize("variant", [{}, BLOCK, {"dtype": "e4m3", "epilogue": "row_scales"}])
@pytest.mark.parametrize("tokens", [1, 128, 1024, 8192])
def test_every_size_has_a_small_space_and_valid_seeds(tokens, variant):
    problem = Problem.parse((tokens, 768, 2048), **QWEN | variant)
    space = Space.of(EXPERTS, {}, problem)
    seeds = list(islice(EXPERTS.seed_configs(problem, space.values), 4))
    assert len(seeds) == 4 and space.size < 10_000
    assert not any(rejection(problem.shape, knobs, **variant) for knobs in seeds)
    assert not rejection(problem.shape, {}, **variant)
    # Between the sizes that it searches, a range compiles only the first.
    between = Space.of(EXPERTS, EXPERTS.values_for_a_range(problem), problem)
    assert list(EXPERTS.seed_configs(problem, between.values)) == seeds[:1]


@pytest.mark.parametrize("tokens", [1, 16, 128])
def test_4_bit_seeds_at_few_tokens_have_one_warpgroup_and_two(tokens):
    variant = {"experts": 32, "top_k": 4, "weights": "mxfp4"}
    problem = Problem.parse((tokens, 2880, 2880), **QWEN | variant)
    values = Space.of(EXPERTS, {}, problem).values
    seeds = list(islice(EXPERTS.seed_configs(problem, values), EXPERTS.usual_trials // 2))
    assert not any(rejection(problem.shape, knobs, **variant) for knobs in seeds)
    for knob in "atom_layout", "down_atom_layout":
        assert {knobs[knob] for knobs in seeds} == {"1x1x1", "2x1x1"}


def test_a_default_search_knows_all_its_binaries_before_it_starts():
    problem = Problem.parse("16x768x2048", **QWEN)
    space = Space.of(EXPERTS, {}, problem)
    valid = screen(space, range(space.size), "sm90", problem.operation).passed
    opening = opening_of(Candidates(space, valid, []), problem, "sm90", {}, EXPERTS.usual_trials)
    assert opening.is_all and len(opening.configs) == EXPERTS.usual_trials


def test_best_says_why_no_config_takes_a_size(db):
    with pytest.raises(tiletune.NotFoundError, match=r"no built-in kernel takes.*pad it to 776"):
        tiletune.best("16x772x2048", **QWEN, db=db)


@settings(max_examples=30)
@given(
    st.integers(1, 300), st.integers(1, 9), st.integers(1, 40), st.integers(0, 9), st.integers(0)
)
def test_the_workspace_holds_any_routing(tokens, top_k, experts, skew, seed):
    variant = {"experts": experts, "top_k": top_k, "expert_parallel": top_k}
    problem = Problem.parse((tokens, 8, 8), kind="experts", **variant)
    chain = EXPERTS.launch(EXPERTS.config(tile_n=8, down_tile_n=24), "sm90", problem)
    rng, scratch = np.random.default_rng(seed), chain.placed_scratch(problem)
    counts = np.bincount((rng.random(tokens * top_k) ** (1 + skew) * experts).astype(int))
    if tokens == 1:
        counts = [1] * top_k
    assert sum(ceil(count / 8) * 8 for count in counts) <= scratch["products"].rows
    for step, span_rows in zip(chain.steps[1:3], (8, 24), strict=True):
        spans = sum(ceil(count / span_rows) for count in counts)
        assert spans < scratch[f"{step.entry}_spans"].rows
        assert spans <= evaluate(step.clusters, problem)
    assert bool(evaluate(chain.steps[0].clusters, problem)) == (tokens > 1)
