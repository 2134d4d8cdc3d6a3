"""Job ids as users write them: `12` for a job, `12.3` for one task of an array."""

import re

from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest

_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


class JobId(Value, frozen=True):
    job: int
    index: int | None = None

    def __str__(self) -> str:
        return str(self.job) if self.index is None else f"{self.job}.{self.index}"


def is_job_id(text: str) -> bool:
    return bool(_ID.fullmatch(text.strip()))


def parse_job_id(text: str | int) -> JobId:
    match = _ID.fullmatch(str(text).strip())
    if not match:
        raise InvalidRequest(
            f"{text!r} is not a job id.", "Write 12 for a job, or 12.3 for a task of an array."
        )
    return JobId(int(match[1]), int(match[2]) if match[2] else None)
