"""Cuts a compiler's log down to what failed, the user's line that led there, and what it means."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePath

from tiletune.model.outcomes.outcome import HOST_FAULT, MISSING_FILE, Failure, Status

# The linker's messages lack the word "error". Only the summary after them has it.
_LINK_ERROR = r"undefined (reference|symbol)|multiple definition|\bld(\.\w+)?: cannot "
# Indented lines quote the source.
_ERROR = re.compile(rf"^(?!\s).*(\b(error|fatal)\s*(#[\w-]+)?:|{_LINK_ERROR}).*$", re.MULTILINE)
_MISSING_FILE = re.compile(r"(cannot|not) open source file|cannot find -l|No such file")
# Host failures, in the words of libc, gcc, ld and nvcc. The user's own messages are excluded.
_HOST_FAULT = re.compile(
    r"^(?!\s|.*(static assertion|#error|warning)).*("
    r"No space left|quota exceeded|File too large|Input/output error|Read-only file system"
    r"|Too many open files|Could not open output file|Failed to preprocess host compiler"
    r"|out of memory|memory exhausted|Cannot allocate memory|Memory allocation fail|std::bad_alloc$"
    r"|Resource temporarily unavailable|(due to|with) signal|signal terminated program|^Killed"
    r"|^NVRTC_ERROR_OUT_OF_MEMORY|failed to open libnvrtc"
    r").*$",
    re.MULTILINE | re.IGNORECASE,
)
# Installed packages that do not work together: a pattern, its meaning and a fix.
_CLASHES = (
    (
        r"/cute/.*incompatible with template parameter.*/__tuple_dir/",
        "The installed CCCL is too new for these CuTe headers to compile under NVRTC.",
        "install tiletune's cute extra, which holds nvidia-cuda-cccl below 13.2",
    ),
    (
        r"ptxas .*Unsupported \.version",
        "The installed NVVM writes newer PTX than the installed ptxas reads.",
        "install tiletune's cute extra, which keeps nvidia-nvvm at the release of nvidia-cuda-nvcc",
    ),
)
# The error's location and then each instantiation's, as NVRTC and nvcc print them.
_PLACE = re.compile(r"^(\S[^\n]*?)\((\d+)\): |at line (\d+) of ([^\n]+)$", re.MULTILINE)
_ASSERTION = re.compile(r'static assertion failed(?: with "(.*)")?\n\s*(.*)')
# The tensors of the innermost instantiation that has them: the vector that a copy atom was given.
_VECTOR_LAYOUT = r"\b{side}Layout=(.*?)(?:, [SD]Engine=|\]\")"
_RUN_TIME_INTEGER = re.compile(
    r"[<,] ?((?:unsigned )?(?:int|long|long long|u?int\d+_t|size_t))[>,]"
)
_LONGEST_LINE = 400

# For each pattern in CuTe's static_assert messages: a cause, its meaning and a fix.
_MEANINGS = (
    (
        "block shape does not divide",
        "atom-not-dividing-tile",
        "The shared-memory atom does not go a whole number of times into the tile.",
        "a narrower atom, or a tile that is a multiple of it",
    ),
    (
        "failed to vectorize|does not match the instruction requirement",
        "copy-not-vectorised",
        "The elements that one thread copies at once are not contiguous, or not as many as the "
        "instruction moves.",
        "a narrower copy atom, a value layout along the contiguous axis, or a swizzle whose base "
        "keeps a whole vector together",
    ),
    (
        r"cp\.async sizeof\(TS\)",
        "no-such-cp-async",
        "cp.async.cg (CACHEGLOBAL) moves only 16 bytes, and cp.async.ca (CACHEALWAYS) 4, 8 or 16.",
        "uint128_t as the copy's type, or SM80_CP_ASYNC_CACHEALWAYS for 4 or 8 bytes",
    ),
    (
        "Cooperative kernel requires Tile Size",
        "schedule-refuses-tile",
        "The cooperative schedule splits the tile between two warpgroups of 64 rows.",
        "a tile M of 128 or more, or the ping-pong schedule",
    ),
    (
        "requires Stages set to|Smem usage is too high",
        "builder-needs-stages",
        "The main loop needs two stages, and StageCountAuto picks fewer if no more fit.",
        "a smaller tile, a smaller carve-out, or a StageCount of 2 or more",
    ),
    (
        "[MN]-mode size should be|Invalid TileShape_[MN]",
        "no-such-atom",
        "No UMMA has that shape. In a collective builder, the tile is the instruction's M and N.",
        "an M of 64 or 128 for one CTA, or 128 or 256 for a pair, and an N that the message allows",
    ),
    (
        "too few vals",
        "copy-atom-too-wide",
        "The copy atom moves more elements than the tiling gives each thread.",
        "a narrower atom, such as ldmatrix x2 for x4, or a larger MMA tile or value layout",
    ),
    (
        "too few thrs",
        "copy-too-few-threads",
        "The copy atom takes more threads than the thread layout has.",
        "a thread layout of whole warps",
    ),
    (
        "[Dd]ivisibility [Cc]ondition",
        "layouts-not-divisible",
        "Two layouts cannot be composed, because an extent of one does not divide the other's.",
        "make the tile, the atoms and the thread layouts multiples of one another",
    ),
    (
        "canonical GMMA|Unsupported layout swizzle|base swizzle",
        "layout-not-for-wgmma",
        "TMA and WGMMA take only their own few shared-memory layouts.",
        "one of the GMMA::Layout_K or Layout_MN atoms, with the major that the MMA has",
    ),
    (
        r"abs\(SShift\)",
        "no-such-swizzle",
        "Swizzle<B,M,S> XORs two fields of B bits that lie S apart, and these would overlap.",
        "an S that is at least B",
    ),
    (
        "Ambiguous (race|scatter)|Non-injective",
        "layout-overlaps",
        "The layout gives several elements one address.",
        "strides that keep every element apart",
    ),
    (
        "TMA requires CTA_Tile|common tile-gmem vectorization",
        "tma-tile-mismatch",
        "The TMA's tile does not match the shared-memory layout or the matrix's contiguous axis.",
        "build the TMA from one stage of the layout, with the same tile",
    ),
    (
        r"size<\d>\([ABCD]\) == size|size\(\w+\) == size\(\w+\)",
        "extents-differ",
        "Two tensors or tilings that must agree have different extents.",
        "make the copies and the MMA cover the same tile with the same threads",
    ),
)


def explain_compile_error(log: str, files: Mapping[str, bytes]) -> Failure:
    """Turns a compiler's log into a failure. `files` are the user's sources."""
    first, second, *_ = (*_ERROR.finditer(log), None, None)
    if trouble := _HOST_FAULT.search(log):
        return host_fault(trouble[0], log)
    for pattern, reason, fix in _CLASHES:
        if re.search(pattern, log):
            return Failure(Status.COMPILE_ERROR, HOST_FAULT, reason, fix, {"log": log})
    if not first:
        # A compiler that rejects a source prints an error, so a silent failure is the host's.
        return host_fault(log.strip().rpartition("\n")[2], log)
    line, report = first[0], log[first.start() : second.start() if second else None]
    reason = " ".join(line.split())[:_LONGEST_LINE]
    cause, fix = (
        "source-error",
        "correct the source at that line, or avoid the knob values that lead there",
    )
    evidence: dict[str, object] = {"log": log}
    if line.startswith("ptxas"):
        cause = "ptxas"
        fix = (
            "the assembler refused an instruction or its resources: change the knobs that it names"
        )
    elif assertion := _ASSERTION.search(report):
        evidence["assertion"] = fired = (assertion[1] or assertion[2])[:_LONGEST_LINE]
        cause, reason = "static-assert", f'The assertion "{fired}" failed.'
        meanings = (row[1:] for row in _MEANINGS if re.search(row[0], fired))
        if meaning := _run_time_stride(fired, report) or next(meanings, None):
            cause, reason, fix = meaning[0], f"{reason} {meaning[1]}", meaning[2]
    elif _MISSING_FILE.search(line):
        cause, fix = MISSING_FILE, "install it, or name its folder in `flags` with -I or -L"
    elif re.search(_LINK_ERROR, line):
        cause, fix = "link-error", "define it once, or name its library in `flags` with -l"
    if found := _users_line(report, files):
        path, number = found
        evidence["source"] = f"{path}:{number}"
        evidence["source_line"] = _statement_to(files[path], number)
        if "assertion" in evidence:
            reason += f" {PurePath(path).name}:{number} led there."
    return Failure(Status.COMPILE_ERROR, cause, reason, fix, evidence)


def _run_time_stride(fired: str, report: str) -> tuple[str, str, str] | None:
    """A copy that CuTe could not vectorise because a stride of its vector is no constant."""
    failed = re.search("(src|dst) failed to vectorize", fired)
    layout = failed and re.search(_VECTOR_LAYOUT.format(side=failed[1][0].upper()), report)
    integer = layout and _RUN_TIME_INTEGER.search(layout[1])
    if not failed or not integer:
        return None
    return (
        "run-time-stride",
        f"In the copy's {'source' if failed[1] == 'src' else 'destination'}, the stride between "
        f"the elements of one vector is a run-time `{integer[1]}`. CuTe vectorises only over a "
        "stride that is 1 at compile time, whatever its value at run time.",
        "write the unit stride as Int<1>{} or _1{}. If that stride is not 1, lay each thread's "
        "values along the axis whose stride is",
    )


def host_fault(trouble: str, log: str = "") -> Failure:
    """The failure of a compile that the machine did not let finish."""
    return Failure(
        Status.COMPILE_ERROR,
        HOST_FAULT,
        f"The compiler could not finish on this machine: {trouble.strip()[:_LONGEST_LINE]}",
        "check that g++ runs, TMPDIR has room and memory is to spare (see --cpus), then tune again",
        {"log": log},
    )


def _users_line(report: str, files: Mapping[str, bytes]) -> tuple[str, int] | None:
    """The innermost line of the user's files that the report names."""
    for own_path, own_line, line, path in _PLACE.findall(report):
        if is_users(path := os.path.normpath(own_path or path), files):
            return path, int(own_line or line)
    return None


def _statement_to(source: bytes, number: int) -> str:
    """The whole statement that ends on this line, which is the line that the compiler names."""
    *before, line = (each.strip() for each in source.decode(errors="replace").split("\n")[:number])
    while before and before[-1].endswith((",", "(", "=")):
        line = f"{before.pop()} {line}"
    return line[:_LONGEST_LINE]


def is_users(path: str, files: Mapping[str, bytes]) -> bool:
    """Whether this is the user's own file, and not part of a CUTLASS checkout sent with it."""
    return path in files and not re.search("/include/(cute|cutlass)/", path)
