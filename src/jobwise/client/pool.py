"""The pool's operations, in the terms that the API and the command line share."""

import os
from collections.abc import Sequence

from jobwise.client.session import Session
from jobwise.model.evidence import ArrayEvidence, Evidence
from jobwise.model.ids import JobId
from jobwise.model.spec import JobSpec
from jobwise.model.status import JobStatus
from jobwise.transport import requests
from jobwise.transport.requests import Action, Progress, Selection

# A little over the keeper's delay from SIGTERM to SIGKILL.
CANCEL_PATIENCE = 15.0


class Pool(Session):
    def submit(
        self, spec: JobSpec, items: tuple[bytes, ...], *, refuse_unsatisfiable: bool = False
    ) -> requests.Submitted:
        request = requests.Submit(_token(), spec, items, refuse_unsatisfiable)
        return self.ask(request, requests.Submitted)

    def change(
        self, action: Action, selection: Selection, detail: str | None = None
    ) -> tuple[tuple[JobId, int], ...]:
        """How many tasks of each job were affected. A cancellation waits to take effect."""
        changed = self.ask(requests.Change(_token(), action, selection, detail), requests.Changed)
        if action == "cancel" and (ids := [one for one, count in changed.tasks if count]):
            self.wait(ids, CANCEL_PATIENCE)
        return changed.tasks

    def wait(self, ids: Sequence[JobId] | None, timeout: float | None = None) -> Progress:
        return self.ask(requests.Wait(None if ids is None else tuple(ids), timeout), Progress)

    def show(self, job_id: JobId) -> JobStatus:
        return self.ask(requests.Show(job_id), requests.Listing).jobs[0]

    def listing(self, selection: Selection, limit: int | None) -> requests.Listing:
        return self.ask(requests.ListJobs(selection, limit), requests.Listing)

    def output_files(self, job_id: JobId) -> requests.OutputFiles:
        return self.ask(requests.LocateOutput(job_id), requests.OutputFiles)

    def evidence(self, job_id: JobId | None, *, sample: bool = True) -> Evidence | ArrayEvidence:
        """Of the latest failed job, if none is named."""
        answer = self.ask(requests.Explain(job_id, sample), requests.Explained)
        return answer.array or answer.task or Evidence()


def _token() -> str:
    return os.urandom(12).hex()
