import pytest

from tiletune.evaluator.compile_errors import explain_compile_error

CONSTANT = "cute::Layout<cute::tuple<cute::_8, cute::_1>, cute::tuple<cute::_32, cute::C<0>>>"
RUN_TIME = "cute::Layout<cute::tuple<cute::_8, cute::_1>, cute::tuple<int, cute::C<0>>>"


def assertion(message, source=CONSTANT, destination=CONSTANT):
    """NVRTC's log, cut down. The outer tensor has a run-time stride that does no harm."""
    return (
        f'cute/atom/copy_traits.hpp(128): error: static assertion failed with "{message}"\n'
        "    CUTE_STATIC_ASSERT_V(size(rS) == Int<RegNumSrc>{},\n"
        "          detected during:\n"
        '            instantiation of "void cute::copy_unpack(cute::Tensor<SEngine, SLayout> &) '
        f"[with SEngine=cute::ViewEngine<const int *>, SLayout={source}, "
        f'DEngine=cute::ViewEngine<int *>, DLayout={destination}]" at line 103 of copy_atom.hpp\n'
        f'            instantiation of "copy() [with SLayout={RUN_TIME}]" at line 9 of k.cu\n'
    )


@pytest.mark.parametrize(
    ("log", "cause", "words"),
    [
        (assertion("src failed to vectorize", source=RUN_TIME), "run-time-stride", "Int<1>"),
        (
            assertion("dst failed to vectorize", destination=RUN_TIME.replace("int", "int64_t")),
            "run-time-stride",
            "destination, the stride between the elements of one vector is a run-time `int64_t`",
        ),
        (
            assertion("src failed to vectorize", destination=RUN_TIME),
            "copy-not-vectorised",
            "contig",
        ),
        (assertion("dst failed to vectorize"), "copy-not-vectorised", "contiguous"),
        (assertion("cp.async sizeof(TS) is not supported"), "no-such-cp-async", "only 16 bytes"),
    ],
)
def test_an_assertion_is_given_its_cause(log, cause, words):
    failure = explain_compile_error(log, {})
    assert failure.cause == cause and words in f"{failure.reason} {failure.fix}"
