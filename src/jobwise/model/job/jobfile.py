"""What reading a job file gives: a job, and everything that there is to say about the file."""

from collections.abc import Mapping
from typing import Literal, get_args

from msgspec.structs import replace

from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Dialect, JobSpec

DIALECTS: tuple[Dialect, ...] = get_args(Dialect)

# An error stops the submit. A warning is probably a mistake. A note is a request with no effect.
Severity = Literal["error", "warning", "note"]


class Problem(Value, frozen=True):
    severity: Severity
    message: str
    line: int | None = None  # None: it is about the command line or the job as a whole
    lifted_by: str | None = None  # an option. Without it, the job must not run in the pool

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message


class JobFileError(InvalidRequest):
    """A job file from which no job can be made."""

    def __init__(self, message: str, line: int | None = None, path: str | None = None) -> None:
        where = ", ".join(filter(None, [path, f"line {line}" if line else None]))
        super().__init__(f"{where}: {message}" if where else message)
        self.problem = Problem("error", message, line)


class JobFile(Value, frozen=True):
    """A job file as read. With errors, `spec` may be shown but never submitted."""

    path: str
    spec: JobSpec
    problems: tuple[Problem, ...] = ()
    named: bool = False  # the file chose the job's name
    lines: dict[str, int] = {}  # where fields of the spec were set, such as "stdout"
    counted: bool = True  # false when the tasks come from a command that was not run
    # Of those given beside an HTCondor file, the ones that only its one task's own values use.
    free_macros: frozenset[str] = frozenset()

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "warning"]

    def locate(self, problem: Problem) -> str:
        return f"{self.path}{',' if problem.line else ':'} {problem}"

    def submitted_with(self, options: Mapping[str, object]) -> "JobFile":
        """For the pool, a warning that an option can lift is lifted, or becomes an error."""
        problems = []
        for one in self.problems:
            if not one.lifted_by or options.get("on"):
                problems.append(one)
            elif not options.get(one.lifted_by):
                advice = "Correct that, or remove the option that names the file."
                problems.append(Problem("error", f"{one.message} {advice}", one.line))
        return replace(self, problems=tuple(problems))

    def accepted(self) -> JobSpec:
        """The job, unless the file has errors."""
        if self.errors:
            raise InvalidRequest("\n".join(map(self.locate, self.errors)))
        return self.spec
