import pytest

from tiletune.model.problems.kinds import read_operation
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.opaque import Opaque
from tiletune.model.problems.operand import Operand, Quantisation
from tiletune.model.problems.problem import Problem


@pytest.mark.parametrize(
    ("operation", "text"),
    [
        (Dense(), "{}"),
        (Dense.parse(epilogue="bias", b_major="n"), '{"b_major": "n", "epilogue": "bias"}'),
        (Opaque(kernel="scale.py"), '{"kernel": "scale.py"}'),
    ],
)
def test_the_stored_form_leaves_out_defaults(operation, text):
    assert operation.as_json() == text
    assert read_operation(operation.kind, text) == operation


@pytest.mark.parametrize(
    ("kind", "text"), [("attention", '{"heads": 8}'), ("dense", '{"weights": "int4"}')]
)
def test_what_a_later_release_stored_is_kept_and_not_misread(kind, text):
    operation = read_operation(kind, text)
    assert (operation.kind, operation.as_json()) == (kind, text)
    assert not isinstance(operation, Dense)
    assert Problem(8, 8, 8, operation=operation).tflops(1) is None


def test_bytes_of_a_dense_problem():
    problem = Problem.parse("3x5x16", dtype="e4m3", epilogue="beta", batch=2)
    assert (problem.input_bytes, problem.output_bytes) == (2 * 8 * 16 + 60, 60)


def test_bytes_of_four_bit_weights_in_groups_with_zero_points():
    groups = Quantisation(rows=1, columns=128, scale_bits=16, zero_point_bits=4)
    weights = Operand("int4", (6144, 2880), quantisation=groups)
    assert (weights.bytes, weights.scale_shape) == (6144 * 1440, (6144, 23))
    assert weights.scale_bytes == 6144 * 23 * 20 // 8
