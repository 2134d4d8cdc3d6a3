"""What a clerk does at sites, with their own commands and as their user."""

import os
import shutil

import msgspec

from jobwise.model.text import as_text, one_line
from jobwise.sites import allocations, direct
from jobwise.system.files import private_folder, write_private
from jobwise.system.interpreter import installed_command
from jobwise.transport import calls

LAST_WORDS = 300  # bytes
_TICKET = "ticket.json"


def at_site(question: calls.AboutSites) -> calls.Result:
    match question:
        case calls.Tend():
            return direct.tend(question.submissions, question.query)
        case calls.RequestPilot():
            return _request(question)
        case calls.TendPilots():
            return _tend(question)


def _request(wanted: calls.RequestPilot) -> calls.Requested:
    """The key goes in a private file, since anyone can read a job's arguments."""
    path = f"{private_folder(wanted.folder)}/{_TICKET}"
    write_private(path, msgspec.json.encode(wanted.ticket))
    argv = installed_command("jobwise.worker.pilot", path)
    try:
        name = f"jobwise-{wanted.ticket.name}"
        return calls.Requested(
            allocations.request(wanted.site, name, argv, wanted.folder, wanted.env)
        )
    except Exception:
        shutil.rmtree(wanted.folder, ignore_errors=True)
        raise


def _tend(asked: calls.TendPilots) -> calls.PilotsSeen:
    gone = allocations.give_back(asked.site, asked.give_back, asked.env)
    standings = dict.fromkeys(gone, allocations.AllocationState("gone"))
    if asked.may_ask:
        standings = allocations.look(asked.site, list(asked.folders), asked.env)
    seen = calls.PilotsSeen({}, {})
    for receipt, standing in standings.items():
        if standing.phase == "waiting":
            seen.waiting[receipt] = standing.remark
        elif standing.phase == "gone":
            seen.gone[receipt] = _last_words(asked.folders[receipt]) or standing.remark
            shutil.rmtree(asked.folders[receipt], ignore_errors=True)
    return seen


def _last_words(folder: str) -> str | None:
    """Of the output that the site kept for a pilot."""
    for entry in os.scandir(folder) if os.path.isdir(folder) else ():
        if entry.name.endswith((".out", ".err")) and (size := entry.stat().st_size):
            with open(entry.path, "rb") as file:
                file.seek(max(size - LAST_WORDS, 0))
                if lines := file.read().strip().splitlines():
                    return one_line(as_text(lines[-1]))
    return None
