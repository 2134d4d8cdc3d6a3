"""How Slurm's listings choose their rows, and the -o and -O formats of their columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from jobwise.dialects.source import clean, suggestion
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.shims.call import Call
from jobwise.shims.queries import all_rows, listed
from jobwise.shims.rows import Row, Target
from jobwise.shims.slurm import terms

T = TypeVar("T")


class RowFilter(NamedTuple):
    """Chooses rows. A list that is empty lets every row through."""

    states: set[str]
    users: list[str]
    names: list[str]
    nodes: list[str]
    partitions: list[str]
    accounts: list[str]

    def rows(self, call: Call, targets: list[Target], since: float | None) -> list[Row]:
        names = list(map(clean, self.names))
        if len(names) == 1 and not targets:  # the server then sends no other job
            found = all_rows(call.pool, since, names[0])
        else:
            found = listed(call.pool, targets, since)
        nodes = set(hostlist.expand(",".join(self.nodes)))
        return [
            row
            for row in found
            if (not self.states or terms.state(row) in self.states)
            and (not self.users or row.user in self.users or str(row.job.owner.uid) in self.users)
            and (not names or row.job.name in names)
            and (not nodes or nodes.intersection(row.nodes))
            and (not self.partitions or row.queue in self.partitions)
            and (not self.accounts or row.job.account in self.accounts)
        ]


class Field(NamedTuple, Generic[T]):
    letter: str  # for -o
    names: str  # for -O
    title: str
    value: Callable[[T], object]
    whole: bool = False  # its value is never cut to the width


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int | None  # 0: as the value; None: as the widest value
    right: bool
    suffix: str


def by_letter(fields: Sequence[Field[T]], letter: str) -> Field[T]:
    for field in fields:
        if letter and field.letter == letter:
            return field
    raise InvalidRequest(f"The field %{letter} is not supported.")


def parse_short(fields: Sequence[Field[T]], layout: str) -> tuple[str, list[Column[T]]]:
    """What comes before the first column, and the columns, of a format like `%.18i %j`."""
    if layout == "%all":
        layout = "|".join(f"%{field.letter}" for field in fields if field.letter)
    columns = [
        Column(
            by_letter(fields, letter), None if width == "#" else int(width or 0), bool(dot), rest
        )
        for dot, width, letter, rest in re.findall(r"%(\.?)(#|[0-9]{0,4})([^%]?)([^%]*)", layout)
    ]
    return layout.partition("%")[0], columns


def parse_long(fields: Sequence[Field[T]], layout: str) -> tuple[str, list[Column[T]]]:
    """As `parse_short`, for a format like `JobID:.18,Name`."""
    known = {name: field for field in fields for name in field.names.split()}
    columns = []
    for name, colon, dot, width, rest in re.findall(
        r"([^,:]+)(?:(:)(\.?)([0-9]{0,4})([^,]*))?", layout
    ):
        if not (field := known.get(name.strip().lower())):
            raise InvalidRequest(f"The field {name} is not supported.{suggestion(name, known)}")
        columns.append(Column(field, int(width or 0) if colon else 20, bool(dot), rest))
    return "", columns


def print_table(layout: tuple[str, list[Column[T]]], items: Iterable[T], *, header: bool) -> None:
    prefix, columns = layout
    lines = [[column.field.title for column in columns]]
    lines += [[str(column.field.value(item)) for column in columns] for item in items]
    widths = [
        max(len(line[at]) for line in lines) if column.width is None else column.width
        for at, column in enumerate(columns)
    ]
    for line in lines[0 if header else 1 :]:
        cells = []
        for cell, column, width in zip(line, columns, widths, strict=True):
            if width and (line is lines[0] or not column.field.whole):
                cell = cell[:width]
            cells += [cell.rjust(width) if column.right else cell.ljust(width), column.suffix]
        print(prefix + "".join(cells))


def sort(fields: Sequence[Field[T]], items: list[T], keys: Sequence[str]) -> None:
    """Sorts by letters like `P,-t`. Digits count as numbers."""

    def order(value: object) -> list[object]:
        parts = re.split("([0-9]+)", str(value))
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    for key in reversed(keys):
        value = by_letter(fields, key.lstrip("+-")).value
        items.sort(key=lambda item: order(value(item)), reverse=key.startswith("-"))
