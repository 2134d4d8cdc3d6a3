"""The -o and -O formats of `squeue` and `sinfo`."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from jobwise.dialects.source import suggestion
from jobwise.model.errors import InvalidRequest

T = TypeVar("T")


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
    """The same, of a format like `JobID:.18,Name`."""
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
    """By letters like `P,-t`. Digits count as numbers."""

    def order(value: object) -> list[object]:
        parts = re.split("([0-9]+)", str(value))
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    for key in reversed(keys):
        value = by_letter(fields, key.lstrip("+-")).value
        items.sort(key=lambda item: order(value(item)), reverse=key.startswith("-"))
