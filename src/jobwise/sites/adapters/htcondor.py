"""HTCondor."""

import json
import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Condor, JobSpec
from jobwise.model.pool.sites import Site
from jobwise.model.text import counted
from jobwise.model.units import MIB
from jobwise.sites import adapter
from jobwise.sites.adapters.submit_file import KEPT_POLICY, TAG, submit_file
from jobwise.sites.commands import SiteError, in_brief

Ad = dict[str, Any]

_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5
_HELD_ON_REQUEST = (1, 15)
_TIME_HOLDS = (46, 47)
_ENDINGS = ("time-limit", "out-of-memory", "disk-full", "transfer-failed")
_QUEUED = (
    "ClusterId,ProcId,JobStatus,NumJobStarts,HoldReason,HoldReasonCode,RemoveReason,ExitCode,"
    "ExitSignal,ExitBySignal,RemoteHost,LastRemoteHost,JobCurrentStartDate,EnteredCurrentStatus,"
    "JobCurrentStartExecutingDate,AllowedJobDuration,LastRejMatchReason"
)
_TOLD = (
    f"{_QUEUED},Owner,Cmd,Iwd,Out,Err,JobBatchName,RequestMemory,MemoryUsage,RemoteWallClockTime"
)
_CARRYING = re.compile(r"(?i)should_transfer_files\s*=\s*(?:yes|true)")
_ELSEWHERE = re.compile(r"--?(?:n|na|nam|name|r|re|rem|remo|remot|remote|ad|add|addr|address)")
_WITH_PILOTS = "Pilots can do that: see `jobwise site add --help`."


class HtCondor(adapter.Adapter):
    dialect = "htcondor"
    programs = ("condor_submit", "condor_q", "condor_rm")
    canceller = ("condor_rm",)
    version_command = ("condor_version",)
    ping_command = ("condor_q", "-totals")
    settings = (b"CONDOR_CONFIG", b"_CONDOR_", b"_condor_")
    least_index = 0
    sets_time = r"(?i)allowed_\w+_duration"
    lists_limited_tasks_late = True
    job_id = r"\d{1,12}(?:\.\d{1,9})?"

    def vet(self, spec: JobSpec, site: Site) -> list[str]:
        self.check_flags(site.flags)
        condor = spec.condor
        if spec.after:
            raise InvalidRequest("HTCondor has no dependencies without DAGMan.", _WITH_PILOTS)
        if (spec.resources.nodes or 1) > 1 or (condor and condor.parallel):
            raise InvalidRequest(
                "jobwise hands HTCondor jobs for one node only.",
                "Submit it yourself, with `jobwise record --` before its program.",
            )
        policy = condor.policy if condor else {}
        if odd := [name for name in policy if name not in (*KEPT_POLICY, "NextRequestMemory")]:
            raise InvalidRequest(f"With {odd[0]}, HTCondor could run the job twice.", _WITH_PILOTS)
        if self.carries_files(spec, site) and spec.array and spec.array.limit:
            raise InvalidRequest(
                "A job whose files are transferred cannot limit its running tasks."
            )
        lost = {"a queue": site.queue, "a node to itself": spec.resources.exclusive}
        fixed = ["At a site, request_memory keeps its first value."] * (
            "NextRequestMemory" in policy
        )
        return [f"HTCondor cannot express {what}." for what in filter(lost.get, lost)] + fixed

    def objections(self, spec: JobSpec, site: Site) -> Iterable[str]:
        wanted, needs = spec.resources, spec.condor and spec.condor.requirements
        terms = {
            counted(wanted.total_cpus, "CPU"): f"TotalSlotCpus >= {wanted.total_cpus}",
            "that much memory": f"TotalSlotMemory >= {(wanted.memory or 0) // MIB}",
            "that many GPUs": f"(TotalSlotGPUs ?: 0) >= {math.ceil(wanted.gpus)}",
        }
        if needs and not re.search(r"(?i)\bMY\.|\bRequest", needs):  # those need the job's ad
            terms["what its requirements ask for"] = re.sub(r"(?i)\bTARGET\.", "", f"({needs})")
        for count, what in enumerate(terms, 1):
            constraint = " && ".join(list(terms.values())[:count])
            if not self._ads("condor_status", constraint, "Machine", "-limit", "1"):
                yield f"No slot that is in the pool now has {what}."
                return

    def check_flags(self, words: Sequence[str]) -> None:
        if word := next(filter(_ELSEWHERE.fullmatch, words), None):
            raise InvalidRequest(
                f"jobwise could not follow a job that {word} sends to another queue.",
                "Name that queue in _CONDOR_SCHEDD_HOST instead.",
            )

    def carries_files(self, spec: JobSpec, site: Site) -> bool:
        always = spec.condor and spec.condor.transfer and spec.condor.transfer.always
        return bool(always or any(map(_CARRYING.search, site.flags)))

    def submission(self, request: adapter.Request) -> tuple[list[str], bytes]:
        return ["condor_submit", "-terse", *request.site.flags, "-"], submit_file(request)

    def excluding(
        self, request: adapter.Request, nodes: Sequence[str], has_others: bool
    ) -> adapter.Request:
        if not has_others:
            return request
        condor = request.spec.condor or Condor()
        terms = (f"Machine =!= {json.dumps(node)}" for node in nodes)
        condor = replace(
            condor, requirements=" && ".join([f"({condor.requirements or 'true'})", *terms])
        )
        return request._replace(spec=replace(request.spec, condor=condor))

    def receipt_in(self, answer: str) -> str | None:
        found = re.search(r"(?m)^(\d+)\.\d+ - ", answer)
        return found[1] if found else None

    def find(self, request: adapter.Request) -> str | None:
        ads = self._ads("condor_q", f'{TAG} == "{request.tag}"', "ClusterId")
        return str(ads[0]["ClusterId"]) if ads else None

    def look(self, receipts: Collection[str]) -> adapter.Listing:
        return _listing(self._ads("condor_q", _among("ClusterId", receipts), _QUEUED))

    def look_back(self, receipts: Collection[str]) -> adapter.Listing:
        # The history is read from its end, and can be gigabytes long.
        recent = ("-scanlimit", "200000")
        return _listing(
            self._ads("condor_history", _among("ClusterId", receipts), _QUEUED, *recent)
        )

    def take_back(self, receipt: str, indices: Sequence[int]) -> None:
        """Withdraws tasks that have not started, which only the queue can tell without a race."""
        unstarted = f"NumJobStarts == 0 && (JobStatus == {_IDLE} || JobStatus == {_HELD})"
        for batch in adapter.in_batches(list(map(str, indices))):
            which = f"ClusterId == {receipt} && {_among('ProcId', batch)} && {unstarted}"
            self.commands.run("condor_rm", "-constraint", which)

    def investigate(self, job: str, info: adapter.SiteJobInfo) -> None:
        cluster, _, proc = job.partition(".")
        which = f"ClusterId == {int(cluster)}" + (f" && ProcId == {int(proc)}" if proc else "")
        for words in (
            ("condor_q", "-allusers"),
            ("condor_history", *(["-limit", "1"] if proc else [])),
        ):
            try:
                ads = self._ads(words[0], which, _TOLD, *words[1:])
            except SiteError as error:
                info.gaps.append(str(error))
                continue
            for ad in ads:
                _read_job(ad, words[0], info)
            if ads and proc:
                break

    def _ads(self, command: str, constraint: str, attributes: str, *more: str) -> list[Ad]:
        words = (command, *more, "-json", "-attributes", attributes, "-constraint", constraint)
        text = self.commands.ask(*words)
        try:
            ads = json.loads(text.strip() or "[]", strict=False)
        except ValueError:
            ads = None
        ids = {"ClusterId", "ProcId"}.intersection(attributes.split(","))
        if isinstance(ads, list) and all(isinstance(ad, dict) and ids <= ad.keys() for ad in ads):
            return ads
        raise SiteError(f"{command} failed: {in_brief(text)}")


def _among(attribute: str, numbers: Collection[str]) -> str:
    return f"member({attribute}, {{{', '.join(numbers)}}})"


def _listing(ads: list[Ad]) -> adapter.Listing:
    listing: adapter.Listing = {}
    for ad in ads:
        listing.setdefault(str(ad["ClusterId"]), {})[ad["ProcId"]] = _report(ad)
    return listing


def _node(ad: Ad) -> str:
    return str(ad.get("RemoteHost") or ad.get("LastRemoteHost") or "").rpartition("@")[2]


def _has_run(ad: Ad) -> bool:
    """The queue's count of starts can be minutes behind."""
    return bool(ad.get("NumJobStarts") or ad.get("JobCurrentStartExecutingDate"))


def _report(ad: Ad) -> adapter.SiteReport:
    status, has_run = ad.get("JobStatus"), _has_run(ad)
    nodes, started = tuple(filter(None, [_node(ad)])), ad.get("JobCurrentStartDate")
    reason = in_brief(ad.get("HoldReason" if status == _HELD else "RemoveReason") or "")
    if status == _HELD and not has_run:
        has_failed = ad.get("HoldReasonCode") not in _HELD_ON_REQUEST
        return adapter.SiteReport("waiting", f"held: {reason}", stuck=True, lingers=has_failed)
    if status == _IDLE and not has_run:
        return adapter.SiteReport("waiting", in_brief(ad.get("LastRejMatchReason") or "idle"))
    if status not in (_IDLE, _REMOVED, _COMPLETED, _HELD):
        return adapter.SiteReport("running", nodes=nodes, started_at=started)
    said = adapter.ending_in(f'HoldReason = "{reason}"', _ENDINGS)
    cause: str | None = said.cause if said else None
    if status == _HELD and ad.get("HoldReasonCode") in _TIME_HOLDS:
        cause = "time-limit"
    elif status == _IDLE:
        cause, reason = "preempted", "evicted"
    elif status == _REMOVED:
        cause = cause or "cancelled"
    elif status == _HELD:
        cause = cause or "killed"
    by_signal, completed = ad.get("ExitBySignal"), status == _COMPLETED
    return adapter.SiteReport(
        "over",
        "completed" if completed else f"held: {reason}" if status == _HELD else reason,
        cause=None if completed else cause,
        exit_code=ad.get("ExitCode") if completed and by_signal is False else None,
        signal=ad.get("ExitSignal") if completed and by_signal else None,
        nodes=nodes if has_run else (),
        started_at=started if has_run else None,
        ended_at=ad.get("EnteredCurrentStatus"),
        time_limit=ad.get("AllowedJobDuration"),
        lingers=status in (_IDLE, _HELD),
    )


def _read_job(ad: Ad, source: str, info: adapter.SiteJobInfo) -> None:
    one, report = info.of(ad["ClusterId"], ad["ProcId"]), _report(ad)
    # These have values before the job has ended.
    stale = ("ExitCode", "ExitSignal") if ad.get("JobStatus") != _COMPLETED else ()
    facts = {k: v for k, v in ad.items() if k not in stale and not str(v).startswith("/Expr(")}
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in facts.items())
    one.accounts[source] = "\n".join(lines)
    one.running = report.phase == "running"
    one.waiting = report.words if ad.get("JobStatus") == _IDLE else None
    directory, program = ad.get("Iwd", ""), ad.get("Cmd", "")
    info.note(name=ad.get("JobBatchName") or os.path.basename(program), owner=ad.get("Owner"))
    info.note(nodes=_node(ad))
    if isinstance(memory := ad.get("RequestMemory"), int):
        info.note(memory_asked=f"{memory} MiB")
    info.directory, info.script_path = directory, os.path.join(directory, program)
    streams = (ad.get(key, os.devnull) for key in ("Out", "Err") if _has_run(ad))
    one.outputs = [os.path.join(directory, path) for path in streams if path != os.devnull]


ADAPTER: type[adapter.Adapter] = HtCondor
