"""Lists a model's layers at each token count, and says how much of the model they are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds import why_left_out
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.problem import Problem, parse_shape
from tiletune.workloads.models.gating import with_gates
from tiletune.workloads.models.projection import Projection, by_block, fused
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.sharding import Sharding
from tiletune.workloads.models.sources import read_weights
from tiletune.workloads.models.storing import roles_in, with_storage
from tiletune.workloads.tally import Tally
from tiletune.workloads.workload import Coverage


class ModelOptions(NamedTuple):
    tokens: Sequence[int] | None
    is_range: bool
    tensor_parallel: int | None
    expert_parallel: int | None
    unfused: bool
    fuse_gate: bool


def read_model(config: dict[str, Any], options: ModelOptions, tally: Tally) -> Coverage | None:
    if not options.tokens:
        raise InputError("a model's sizes depend on the tokens: add --tokens, as in 1,16,4096")
    is_gated = options.fuse_gate or tally.gate
    if is_gated and options.unfused:
        raise InputError("a fused gate needs gate and up in one GEMM: leave out --unfused")
    sharding = Sharding(options.tensor_parallel or 1, options.expert_parallel or 1, tally.note)
    settings = Settings(config)
    model = read_weights(config, settings)
    if sharding.expert_gpus > 1 and not any(weight.routing for weight in model.weights):
        raise InputError("--expert-parallel is for a mixture of experts, and none is listed")
    for note in model.notes:
        tally.note(note)
    whole = with_storage(model.weights, settings, tally)
    listed = _without_unsupported(whole, options, tally)
    on_one_gpu = []
    for block in map(sharding.split, by_block(listed)):
        on_one_gpu += block if options.unfused else fused(block)
    if sharding.unknown:
        whole_roles = ", ".join(sharding.unknown)
        tally.note(f"{whole_roles}: listed whole, though an engine may split them over GPUs.")
    if is_gated:
        on_one_gpu = with_gates(on_one_gpu, settings, tally)
    _note_engines(on_one_gpu, tally)
    if not options.unfused and _patch_may_fuse_less(listed):
        tally.note(
            "`patch` may keep apart some layers that are fused here. tiletune.shapes(model) lists "
            "what a patched model runs."
        )
    _add(on_one_gpu, options, tally)
    if not model.is_exact or not listed:
        return None
    coverage = _coverage(whole, listed, sum(model.unread.values()), options, tally)
    if coverage.tunable_bytes < 1:
        tally.note(str(coverage))
    return coverage


def _without_unsupported(
    projections: list[Projection], options: ModelOptions, tally: Tally
) -> list[Projection]:
    listed, left_out = [], defaultdict(list)
    for projection in projections:
        storage, is_batched = projection.storage, projection.weight.batch > 1
        if storage.unsupported:
            left_out[
                f"{storage.unsupported} weights are not supported. --dtype {storage.dtype} lists "
                "them as if they were not quantized"
            ].append(projection)
        elif is_batched and (options.is_range or storage.weights):
            reason = "a batched GEMM has neither a range of tokens nor 4-bit weights"
            left_out[reason].append(projection)
        else:
            listed.append(projection)
            if storage.caveat:
                tally.note(storage.caveat)
    for reason, layers in left_out.items():
        tally.note(f"{roles_in(layers)}: left out, because {reason}.")
    return listed


def _note_engines(projections: list[Projection], tally: Tally) -> None:
    """Says where an engine runs other GEMMs than the model's layers."""
    roles = {projection.role for projection in projections}
    if "kv_b" in roles:
        tally.note(
            "Latent attention (MLA) is listed as its projections. The batched products that "
            "replace kv_b when an engine absorbs it for decoding are left out."
        )
    if "qk" in roles:
        tally.note(
            "qk: these layers use their keys as values. vLLM computes the keys twice, so its N is "
            "larger by their width."
        )
    if roles & {"cross_k", "cross_kv", "cross_qkv"}:
        tally.note("In cross-attention, the M of k and v is the length of the encoder's output.")


def _patch_may_fuse_less(projections: list[Projection]) -> bool:
    """It fuses no attention with mixed biases, nor one whose code also serves cross-attention."""
    biases = {each.weight.has_bias for each in projections if each.role in ("q", "k", "v")}
    return len(biases) > 1 or any(each.role == "cross_k" for each in projections)


def _add(projections: list[Projection], options: ModelOptions, tally: Tally) -> None:
    layers: defaultdict[Problem, list[str]] = defaultdict(list)
    for projection in projections:
        layers[_problem(projection, options, tally)].append(projection.role)
    for tokens in options.tokens or ():
        for problem, roles in layers.items():
            sizes = parse_shape((tokens, problem.n, problem.k))
            at_tokens = Problem(*sizes, problem.batch, problem.operation)
            tally.add_problem(at_tokens, len(roles), tuple(dict.fromkeys(roles)))
        tally.check_size()


def _problem(projection: Projection, options: ModelOptions, tally: Tally) -> Problem:
    """The layer at one token."""
    weight, storage, asked = projection.weight, projection.storage, tally.defaults
    terms = tally.terms_for(storage.dtype, storage.scales)
    is_bias_refused = "epilogue" in tally.given and asked["epilogue"] == "none"
    has_bias = "bias" in terms or (weight.has_bias and not is_bias_refused)
    own_terms = [storage.scales or "none", "bias" if has_bias else "none"]
    sizes = 1, weight.outputs, weight.inputs
    given: dict[str, Any] = {"dtype": storage.dtype}
    if storage.weights:
        given |= {name: getattr(storage, name) for name in ("weights", "group_size", "zero_points")}
    if weight.routing:
        dealt = options.expert_parallel if projection.role == "experts" else None
        given |= weight.routing._asdict() | {"epilogue": own_terms, "expert_parallel": dealt or 1}
        layer = Experts.parse(**given)
        if (width := layer.width_as_run(weight.outputs)) != weight.outputs:
            tally.note(
                f"{projection.role}: listed at the width {width:,}, to which tiletune.pack pads "
                f"their {weight.outputs:,}."
            )
        return Problem(1, width, weight.inputs, operation=layer)
    if storage.weights:
        return Problem(*sizes, operation=MixedInput.parse(**given, epilogue=own_terms[1]))
    # Engines transpose such weights as they load them.
    is_n_major = weight.is_transposed and options.unfused and "b_major" not in tally.given
    given |= {"a_major": asked["a_major"], "b_major": "n" if is_n_major else asked["b_major"]}
    operation = Dense.parse(**given, epilogue=[*terms, *own_terms, projection.gate or "none"])
    problem = Problem(*sizes, weight.batch * asked["batch"], operation)
    operation.check_sizes(problem)
    return problem


def _coverage(
    whole: list[Projection],
    listed: list[Projection],
    unread: int,
    options: ModelOptions,
    tally: Tally,
) -> Coverage:
    """The weights that were not read count as 16-bit, and as multiplied once by every token."""
    tunable = [p for p in listed if not why_left_out(_problem(p, options, tally).operation)]

    def shares(part: list[Projection]) -> tuple[float, float]:
        bits = [sum(p.weight.elements * p.storage.bits for p in each) for each in (part, whole)]
        active = [sum(p.weight.active_elements for p in each) for each in (part, whole)]
        return bits[0] / (bits[1] + 16 * unread), active[0] / (active[1] + unread)

    return Coverage(*shares(listed), *shares(tunable))
