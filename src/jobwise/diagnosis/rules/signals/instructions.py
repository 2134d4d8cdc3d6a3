"""Why the CPU refused an instruction: a feature that it lacks, or a trap put there on purpose."""

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.trace import Signal, Snapshot

_X86_PREFIXES = bytes([0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65, 0x66, 0x67, 0xF2, 0xF3, *range(64, 80)])
_X86_TRAPS = (b"\x0f\x0b", b"\x0f\xb9", b"\x0f\xff")  # ud2, ud1, ud0
# By VEX opcode map and opcode, from Intel's and AMD's manuals; named as in /proc/cpuinfo.
_VEX = {
    **{(2, op): "fma" for row in (0x90, 0xA0, 0xB0) for op in range(row + 6, row + 16)},
    **{(2, op): "amx_tile" for op in (0x49, 0x4B, 0x5C, 0x5E, 0x6C)},
    **{(2, op): "avx_vnni" for op in range(0x50, 0x54)},
    **{(3, op): "fma4" for row in (0x5C, 0x68, 0x6C, 0x78, 0x7C) for op in range(row, row + 4)},
    **{(1, op): "avx512f" for op in (*range(0x41, 0x4C), *range(0x90, 0x94), 0x98, 0x99)},
    **dict.fromkeys([(2, 0xF2), (2, 0xF3)], "bmi1"),
    **dict.fromkeys([(2, 0xF5), (2, 0xF6), (2, 0xF7), (3, 0xF0)], "bmi2"),
    **dict.fromkeys([(2, 0x13), (3, 0x1D)], "f16c"),
}
_LEGACY = {
    b"\x0f\xb8": "popcnt",
    b"\x0f\x0f": "3dnow",
    b"\x0f\x78": "sse4a",
    b"\x0f\x79": "sse4a",
    b"\x0f\x38\xf6": "adx",
    b"\x0f\x3a\x44": "pclmulqdq",
    **{bytes([0x0F, 0x38, op]): "sha_ni" for op in range(0xC8, 0xCE)},
    **{bytes([0x0F, 0x38, op]): "aes" for op in range(0xDB, 0xE0)},
}
_REBUILD = (
    "Rebuild it on this node, or without `-march=native`, for the oldest CPU that it must run on."
)


def illegal_instruction(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    code, context = snapshot.instruction, case.step.context
    is_arm = context is not None and context.architecture == "aarch64"
    if signal.number == words.SIGTRAP:
        advice = "Look at the check at that place: a failed one, or a leftover breakpoint, traps."
        return Finding(Cause.ABORTED, f"{who} stopped at a trap or breakpoint", advice=[advice])
    finding = Finding(Cause.ILLEGAL_INSTRUCTION, f"{who} ran an instruction that this CPU refuses")
    if code:
        finding.evidence.append(f"The instruction begins {code[:8].hex(' ')}.")
    if not is_arm and code.lstrip(_X86_PREFIXES).startswith(_X86_TRAPS):
        finding.clause = f"{who} reached a trap that the compiler put there (ud2)"
        finding.notes.append(
            "The CPU is not at fault. Compilers emit this for __builtin_trap and for code that "
            "must never run, such as the end of a C++ function that lacks its `return`."
        )
        finding.advice.append("Look at that place, and rebuild with `-Wall -fsanitize=undefined`.")
        return finding
    needs = _arm_features(code) if is_arm else x86_features(code)
    flags = set(context.cpu_flags) if context else set()
    lacking = [feature for feature in needs if feature not in flags]
    cpu = f"the CPU of {case.step.node}"
    shell = case.evidence.submitter
    if flags and not lacking and shell and needs == ("avx512f",):
        # The encoding does not tell AVX-512's many extensions apart.
        lacking = sorted(f for f in {*shell.cpu_flags} - flags if f.startswith("avx512"))
        lacking = [" or ".join(lacking[:4])] if lacking else []
    if flags and lacking:
        finding.clause = f"{who} ran an instruction that needs {lacking[0]}, which {cpu} lacks"
        if context and context.cpu_model:
            finding.notes.append(f"That CPU is {context.cpu_model}.")
        finding.advice.append(_REBUILD)
    elif needs and not flags:
        finding.clause += f" (it needs {needs[-1]})"
        finding.advice.append(_REBUILD)
    else:
        finding.advice.append(
            "If it was built on a newer machine, rebuild it here. If not, it may have jumped "
            "through a damaged pointer: try `-g -fsanitize=address`."
        )
    return finding


def x86_features(code: bytes) -> tuple[str, ...]:
    """What an instruction may need, the oldest feature first."""
    code = code.lstrip(_X86_PREFIXES)
    if len(code) < 4:
        return ()
    if code[0] == 0x62:  # EVEX
        opcode_map = code[1] & 7
        return ("apx_f",) if opcode_map == 4 else ("avx512f", "avx512_fp16")[: 1 + (opcode_map > 4)]
    if code[0] in (0xC4, 0xC5):  # VEX, of three bytes or two
        key = (code[1] & 0x1F, code[3]) if code[0] == 0xC4 else (1, code[2])
        return (_VEX[key],) if key in _VEX else ("avx", "avx2")
    if code[0] == 0x8F and code[1] & 0x1F >= 8:
        return ("xop",)
    if feature := _LEGACY.get(code[:3]) or _LEGACY.get(code[:2]):
        return (feature,)
    return ("ssse3", "sse4_1", "sse4_2") if code[:2] in (b"\x0f\x38", b"\x0f\x3a") else ()


def _arm_features(code: bytes) -> tuple[str, ...]:
    is_sve = len(code) >= 4 and (code[3] >> 1) & 0xF == 0b0010
    return ("sve", "sve2") if is_sve else ()
