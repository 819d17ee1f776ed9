"""Finds an atom's name in the C++ that surrounds it."""

from tiletune.cute.layout.source_text import PastedCall, parse_call

_WRAPPERS = (
    "MMA_ATOM",
    "MMA_TRAITS",
    "COPY_ATOM",
    "COPY_TRAITS",
    "MAKE_MMA_ATOM",
    "MAKE_COPY_ATOM",
)


def operation_in(pasted: str) -> PastedCall:
    """The operation in "cute::Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}", with its own arguments."""
    call = parse_call(pasted)
    while call.name.upper() in _WRAPPERS and (inner := call.argument(0, "op")):
        is_traits, rest = call.name.upper() == "MMA_TRAITS", call.arguments[1:]
        call = parse_call(inner)
        # A few operations are no templates, and their traits hold the arguments.
        if is_traits and rest:
            call = call._replace(arguments=rest)
    return call
