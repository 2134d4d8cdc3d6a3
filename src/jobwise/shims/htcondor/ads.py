"""Jobs as ClassAds, and the ways in which HTCondor's commands choose and print ads."""

import json
import os
import re
from collections.abc import Iterable, Sequence

from jobwise.dialects.htcondor import classads
from jobwise.dialects.htcondor.classads import Attributes, Scalar
from jobwise.model.errors import InvalidRequest
from jobwise.model.pool.queue import Tally
from jobwise.model.text import one_line
from jobwise.model.units import KIB, MIB
from jobwise.shims.call import Flags
from jobwise.shims.htcondor.arguments import autoformat
from jobwise.shims.rows import Row

_STATUS = {"pending": 1, "running": 2, "cancelled": 3, "lost": 3, "held": 5}
_COMPLETED, _BY_ITS_OWNER = 4, 1
_CONVERSION = re.compile(r"%[-+ 0#]*[0-9]{0,4}(?:\.[0-9]{1,2})?l{0,2}([dixoefgsvV])")


def status(row: Row) -> int:
    return _STATUS.get(row.state, _COMPLETED)


def proc_id(row: Row) -> str:
    return f"{row.job.id}.{row.index or 0}"


def hold_reason(row: Row) -> str:
    detail = (
        row.job.waiting.detail if row.job.waiting and row.job.waiting.reason == "held" else None
    )
    return one_line(detail or "held at user's request")


def batch_name(row: Row) -> str | None:
    return None if row.job.name == os.path.basename(row.job.argv[0]) else row.name


def job_ad(row: Row) -> Attributes:
    job, asked, exited = row.job, row.job.resources, status(row) == _COMPLETED
    tally, is_held = job.tallies.get(row.positions.bounds[0], Tally()), row.state == "held"
    memory = job.raised_memory.get(row.positions.bounds[0], asked.memory)
    ad: dict[str, Scalar] = {
        "Args": " ".join(job.argv[1:]),
        "ClusterId": job.id,
        "Cmd": job.argv[0],
        "CompletionDate": int(row.ended_at or 0) if exited else None,
        "EnteredCurrentStatus": int(row.ended_at or row.started_at or job.submitted_at),
        "ExitBySignal": bool(row.signal),
        "ExitCode": row.exit_code if exited and not row.signal else None,
        "ExitSignal": row.signal or None,
        "HoldReason": hold_reason(row) if is_held else None,
        "HoldReasonCode": (tally.hold_code or _BY_ITS_OWNER) if is_held else None,
        "HoldReasonSubCode": tally.hold_subcode if is_held else None,
        "Iwd": job.cwd,
        "JobBatchName": batch_name(row),
        "JobCurrentStartDate": int(row.started_at or 0) or None,
        "JobPrio": 0,
        "JobStartDate": int(row.started_at or 0) or None,
        "JobStatus": status(row),
        "JobUniverse": 11 if row.node_count > 1 else 5,
        "LastRemoteHost" if row.finished else "RemoteHost": slot(row),
        "MemoryUsage": -(-row.peak_memory // MIB) or None,
        "MyType": "Job",
        "NumHolds": tally.holds or None,
        "NumJobStarts": row.run.attempts if row.run else tally.starts,
        "Owner": row.user,
        "ProcId": row.index or 0,
        "QDate": int(job.submitted_at),
        "RemoteUserCpu": float(row.cpu_seconds),
        "RemoteWallClockTime": float(round(row.elapsed)) if row.finished else 0.0,
        "RequestCpus": asked.cpus,
        "RequestGPUs": int(asked.gpus) or None,
        "RequestMemory": memory and memory // MIB,
        "ResidentSetSize": row.peak_memory // KIB or None,
        "TotalSubmitProcs": sum(job.counts.values()),
        "User": f"{row.user}@{job.submit_host}",
    }
    return {name: value for name, value in ad.items() if value is not None}


def slot(row: Row) -> str | None:
    return f"slot1@{row.nodes[0]}" if row.nodes else None


def evaluate(expressions: Sequence[str], ads: Sequence[Attributes]) -> list[list[Scalar]]:
    """Evaluates expressions on ads. Plain names need no process of HTCondor's library."""
    if all(re.fullmatch(r"(?i)(?!true$|false$)[a-z_]\w*", text) for text in expressions):
        lowered = ({name.lower(): value for name, value in ad.items()} for ad in ads)
        return [[ad.get(text.lower()) for text in expressions] for ad in lowered]
    named = {f"jobwise_{at}": text for at, text in enumerate(expressions)}
    return classads.evaluate(named, list(named), ads)


def meeting(flags: Flags, ads: Sequence[Attributes]) -> list[bool]:
    """Whether each meets every -constraint."""
    return [all(values) for values in evaluate(flags.all("-constraint"), ads)]


def _text(value: Scalar, *, quoted: bool = False) -> str:
    if isinstance(value, str):
        return one_line(classads.quoted(value) if quoted else value)
    return "undefined" if value is None else str(value).lower()


def print_formatted(flags: Flags, given: Iterable[Attributes]) -> bool:
    """Prints ads in the format that a flag asks for. False if none does."""
    if not any(name in flags for name in ("-json", "-long", "-autoformat", "-format")):
        return False
    ads = list(given)
    if wanted := {name.lower() for name in flags.items("-attributes")}:
        ads = [{name: v for name, v in ad.items() if name.lower() in wanted} for ad in ads]
    if "-json" in flags:
        if ads:
            print("[\n" + "\n,\n".join(json.dumps(ad, indent=2) for ad in ads) + "\n]")
    elif "-long" in flags:
        for ad in ads:
            lines = (
                f"{name} = {_text(ad[name], quoted=True)}" for name in sorted(ad, key=str.lower)
            )
            print("\n".join(lines), end="\n\n")
    elif "-autoformat" in flags:
        _print_automatically(*autoformat(flags), ads)
    else:
        _print_by_layouts([text.rpartition(" ")[::2] for text in flags.all("-format")], ads)
    return True


def _print_automatically(letters: str, expressions: list[str], ads: Sequence[Attributes]) -> None:
    if odd := set(letters) - set("jlhrV,tng"):
        raise InvalidRequest(f"-autoformat:{min(odd)} is not supported.")
    quoted = "r" in letters or "V" in letters
    lines = [[_text(value, quoted=quoted) for value in row] for row in evaluate(expressions, ads)]
    if "l" in letters:
        lines = [[f"{n} = {v}" for n, v in zip(expressions, line, strict=True)] for line in lines]
    if "j" in letters:
        layout = "{:4}.{:<3}" if "h" in letters else "{}.{}"
        for line, ad in zip(lines, ads, strict=True):
            line.insert(0, layout.format(ad.get("ClusterId", 0), ad.get("ProcId", 0)))
    if "h" in letters and lines:
        lines.insert(0, ([" ID"] if "j" in letters else []) + expressions)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines = [list(map(str.ljust, line, widths)) for line in lines]
        lines[0][-1] = lines[0][-1].rstrip()
    between = ("," if "," in letters else "") + (
        "\n" if "n" in letters else "\t" if "t" in letters else " "
    )
    for line in lines:
        print(("\n" if "g" in letters else "") + between.join(line))


def _print_by_layouts(pairs: list[tuple[str, str]], ads: Sequence[Attributes]) -> None:
    for values in evaluate([expression for _, expression in pairs], ads):
        for (layout, _), value in zip(pairs, values, strict=True):
            if value is not None:
                text = layout.replace("\\n", "\n").replace("\\t", "\t")
                print(_CONVERSION.sub(lambda match: _convert(match, value), text, 1), end="")  # noqa: B023


def _convert(match: re.Match[str], value: Scalar) -> str:
    layout = match[0][:-1].rstrip("l")
    if match[1] in "svV" or not isinstance(value, int | float):
        return f"{layout}s" % _text(value, quoted=match[1] == "V")
    return (layout + match[1]) % (value if match[1] in "efg" else int(value))
