"""What an HTCondor submit file asks for beyond the other dialects."""

from jobwise.model.base import Value


class Transfer(Value, frozen=True):
    """Files to copy into a scratch directory and back. Relative paths start at the job's `cwd`."""

    always: bool = True  # otherwise only to a node that cannot see the job's directory
    executable: bytes | None = None
    inputs: tuple[bytes, ...] = ()  # `dir/` means the contents of `dir`
    outputs: tuple[bytes, ...] | None = None  # None: new and changed files at the top level
    remaps: dict[bytes, bytes] = {}
    keep_paths: bool = False  # relative paths keep their folders
    only_on_success: bool = False


class Batch(Value, frozen=True):
    """One `queue` statement, unexpanded: `count` tasks for each row, or in all if it has none."""

    macros: dict[bytes, bytes]  # names in lower case
    count: int = 1
    variables: tuple[bytes, ...] = ()
    rows: tuple[bytes, ...] = ()
    first_row: int = 0  # rows that a slice chose keep their numbers
    row_step: int = 1

    @property
    def size(self) -> int:
        return self.count * (len(self.rows) if self.variables else 1)


class Condor(Value, frozen=True):
    """Expressions are ClassAd text. Where `batches` is set, the rest describes the first task."""

    batches: tuple[Batch, ...] = ()
    requirements: str | None = None
    rank: str | None = None
    policy: dict[str, str] = {}  # by attribute name: OnExitHold, PeriodicRemove and so on
    attributes: dict[str, str] = {}  # the job's own, which those expressions may use
    transfer: Transfer | None = None
    event_log: bytes | None = None
    parallel: bool = False  # the command runs on every node
    wait_for_all: bool = False  # otherwise a parallel job ends with its node 0
