"""Reads the files that give a sweep its tasks: lines, or a table as spreadsheets save it."""

import codecs
import contextlib
import csv
import io
import os
import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import takewhile
from typing import IO

from jobwise.context.command import find_command
from jobwise.model.errors import InvalidRequest
from jobwise.model.job import validation
from jobwise.model.units import MIB
from jobwise.system.files import open_regular

_SEPARATORS = ",;\t"
_USED = re.compile(r"(?<!\$)\{(\w+)\}|JOBWISE_EACH_(\w+)")
_VARIABLE = re.compile(rb"JOBWISE_EACH_(\w+)")
_TOTALS = ("total", "totals", "grand total", "sum")
_NUMBER = re.compile(r"(?i)[<>~]?[-+]?(?:[\d.,]{0,40}\d[.,]?(?:e[-+]?\d+)?|inf)")
_NO_VALUE = re.compile(r"(?i)|-|\?|#?n/?a|nd|nan|null|none|#[A-Z/0]+[!?]")  # the last is Excel's
_NO_UNIT = re.compile(r"(?i)|-|units?|text|string|[(\[].*[)\]]")
_ONE_UNIT = (
    "[fpnu\u00b5\u03bcmckMGT]?(?:g|m|s|l|L|M|mol|Hz|V|A|W|J|N|Pa|K|B|bp|eV|Da|bar)"
    "|\u00b0?[CF]|\u00b0|%|\u00c5|h|d|days?|years?|deg|rad|ppm|rpm|atm|kcal"
)
_UNIT = re.compile(
    rf"[(\[](?:1/)?[^\d,][^,]*[)\]]|(?:1/)?(?:(?:{_ONE_UNIT})(?:\^?-?\d)?(?:[/* ](?=.)|$)){{1,4}}"
)
_SETTING = re.compile(r"(?i)auto|default|all|max|off|unlimited|[(\[]?\d[\w.,:+/%-]*[)\]]?")
_FILE = re.compile(r"/|\.[A-Za-z]")
_YES_OR_NO = re.compile(r"(?i)true|false|yes|no")
_HEADING = re.compile(r"(?i)(?:.*[ _.-])?(?:id|name|sample|subject|gene|model|dataset|file|path)s?")
_COMMENT, _SECTION = re.compile(r"#+(?:\s|$)"), re.compile(r"\[[A-Za-z]\w*\]")  # Illumina's
_HEADER_WITHIN = 100  # rows
_SCRIPT_WITHIN = 8  # words

Row = tuple[int, list[str]]  # with the number of its last line


def _read_bounded(file: IO[bytes]) -> bytes:
    data = file.read(validation.MAX_ITEMS_SIZE + 1)
    if len(data) > validation.MAX_ITEMS_SIZE:
        raise validation.too_many_items()
    return data


def read_items(file: IO[bytes], name: str) -> list[bytes]:
    """The lines of a file, without the blank ones and the space around each."""
    data = _read_bounded(file)
    if b"\0" in data:
        raise InvalidRequest(
            f"{name} is not plain text: it is UTF-16, or binary.", "Save it as UTF-8."
        )
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    if not (items := [item for line in lines if (item := line.strip())]):
        raise InvalidRequest(f"{name} has no lines, so there are no tasks to run.")
    return items


def columns_of_script(words: Sequence[str], cwd: str) -> set[str]:
    """Those whose variables are named in the files that a command runs."""
    columns: set[str] = set()
    for word in {*words[:_SCRIPT_WITHIN], *" ".join(words).split()[:_SCRIPT_WITHIN]}:
        program = find_command(os.fsencode(word), b".", os.environb)
        fd = open_regular(os.path.join(cwd, word)) or open_regular(program or b"")
        if fd is not None:
            with open(fd, "rb") as file, contextlib.suppress(OSError):
                columns.update(map(bytes.decode, _VARIABLE.findall(file.read(MIB))))
    return columns


def read_table(
    file: IO[bytes], name: str, command: str = "", of_script: Set[str] = frozenset()
) -> list[dict[str, str]]:
    """The columns that `command` uses tell which line is the header, and what separates cells.

    Those of its script only confirm the header, since a script may name optional ones.
    """
    data = _read_bounded(file)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InvalidRequest(f"{name} is not text in UTF-8.", "Save it as CSV UTF-8.")
    separators = _SEPARATORS
    if hint := re.match(r"sep=(.)\r?\n", text):  # Excel's
        separators, text = hint[1], "\n" + text[hint.end() :]
    used = {"".join(found).upper() for found in _USED.findall(command)}
    # One that is nowhere in the text gives one column, as any other such would.
    absent = [one for one in separators if one not in text][1:]
    tables = {one: _as_typed(text, one, used) for one in separators if one not in absent}
    separator = max(tables, key=lambda one: _fit(tables[one], used, text.count(one)))
    if isinstance(rows := tables[separator], str):
        raise InvalidRequest(f"{name}:{rows}.", "Check its quotes.")
    start = _header_in(rows, used)
    rows[start + 1 :] = _body(rows[start:])
    if len(rows) < start + 2:
        raise InvalidRequest(f"{name} needs a header, and at least one row under it.")
    _check_header(name, rows, start, used.union(of_script))
    _check_for_notes(name, text, rows[start + 1 :])
    names = [as_name(cell, n) for n, cell in enumerate(rows[start][1], 1)]
    if not names[0] and any(cells[0] for _, cells in rows[start + 1 :]):
        names[0] = "column1"  # the row names of R and pandas
    spelt = {name.upper(): name for name, _ in _USED.findall(command) if name}
    names = [name if f"{{{name}}}" in command else _as_spelt(name, spelt) for name in names]
    if twice := [one for one, count in Counter(map(str.upper, names)).items() if one and count > 1]:
        raise InvalidRequest(f"{name}:{rows[start][0]}: two columns are named {twice[0].lower()}.")
    for line, cells in rows[start + 1 :]:
        if len(cells) == 1 < len(names):
            raise InvalidRequest(
                f"{name}:{line}: this line has no {separator!r}, so it may be a note and no row.",
                "Delete it, or give it its empty cells.",
            )
        if any(cell.strip() for n, cell in enumerate(cells) if n >= len(names) or not names[n]):
            raise InvalidRequest(
                f"{name}:{line}: this row has a value under no heading.",
                f"The header seems to be line {rows[start][0]}, with {separator!r} between cells.",
            )
    return [
        {column: _cell(cells, n) for n, column in enumerate(names) if column}
        for _, cells in rows[start + 1 :]
    ]


def _body(rows: list[Row]) -> list[Row]:
    """Those under the header. Among several columns, a cell alone may be a comment or a section."""
    if not rows or _filled(rows[0][1]) < 2:
        return rows[1:]
    alone = {line: cells[0].strip() for line, cells in rows if not _filled(cells[1:])}
    section = takewhile(lambda row: not _SECTION.fullmatch(alone.get(row[0], "")), rows[1:])
    return [row for row in section if not _COMMENT.match(alone.get(row[0], ""))]


def _cell(cells: list[str], column: int) -> str:
    """As a command's word would be, so that the job gets the file's own bytes in any locale."""
    return os.fsdecode(cells[column].encode()) if column < len(cells) else ""


def _check_header(name: str, rows: list[Row], start: int, used: set[str]) -> None:
    line, header = rows[start]
    if start and not _named(header, used):
        raise InvalidRequest(
            f"{name}:{rows[0][0]}: this line may be a title or the header.",
            "Delete a title, or use a column in the command, as in {sample}.",
        )
    below = [cells for _, cells in rows[start + 1 :][:100]]
    if not _named(header, used) and (sign := _sign_of_a_task(header, below)):
        raise InvalidRequest(
            f"{name}:{line}: this line {sign}, so it may be a task and no header.",
            "Add a header or, if it is one, use a column in the command or in --output.",
        )
    for word in ("index", "item"):
        if word.upper() in used and word in map(str.strip, header):
            raise InvalidRequest(
                f"{name}:{line}: {{{word}}} is jobwise's own, and not the column {word}.",
                f"Write {{_{word}}} for the column, or $JOBWISE_INDEX for the task's number.",
            )


def _sign_of_a_task(cells: list[str], below: list[list[str]]) -> str | None:
    if any(_NUMBER.fullmatch(cell.strip()) for cell in cells):
        return "has numbers"
    columns = [(cell.strip(), _column(below, n)) for n, cell in enumerate(cells)]
    for cell, values in columns:
        if cell and any(_forms(cell) & _forms(value) for value in values):
            return f"has {cell!r}, which is like the values under it"
    if any(_is_heading(cell, values) for cell, values in columns):
        return None
    return "is of the same kind as the rows under it"


def _is_heading(cell: str, values: list[str]) -> bool:
    """Whether it is a usual heading, or half of its column is of a kind that it is not.

    Numbered names are no such kind: a first task may well be `control`, over `s1` and `s2`.
    """
    if _NO_VALUE.fullmatch(cell) or _SETTING.fullmatch(cell):
        return False
    return bool(_HEADING.fullmatch(cell)) or any(
        not is_such(cell) and 2 * sum(map(bool, map(is_such, values))) >= max(len(values), 1)
        for is_such in (_NUMBER.fullmatch, _FILE.search, _YES_OR_NO.fullmatch)
    )


def _forms(cell: str) -> set[str]:
    """What a column's values often share: all but their digits, an extension, or a folder."""
    cell = cell.strip()
    return {re.sub(r"\d+", "0", cell), *re.findall(r"^[^/]*/|\.[A-Za-z]\w{0,6}$", cell)}


def _check_for_notes(name: str, text: str, rows: list[Row]) -> None:
    """Refuses the lines under the header that are shaped like rows, and are none."""
    body = [[cell.strip() for cell in cells] for _, cells in rows]
    lines = re.split(r"\r\n|\r|\n", text)
    are_numbered = all(re.match(r"#\w", cells[0]) for cells in body)
    for (line, _), cells in zip(rows, body, strict=True):
        if cells[0].startswith("#") and lines[line - 1].startswith("#") and not are_numbered:
            raise InvalidRequest(
                f"{name}:{line}: this line starts with #, so it may be a comment and no task.",
                "Delete it, or if it is a task, put its first cell in double quotes.",
            )
    if unit := _unit_in(body[0], body[1:100]):
        raise InvalidRequest(
            f"{name}:{rows[0][0]}: this line has {unit!r} over numbers, so it may give units.",
            "Delete it, or if it is a task, move it down.",
        )
    if body[-1][0].lower() in _TOTALS and body[1:]:
        raise InvalidRequest(
            f"{name}:{rows[-1][0]}: this line seems to be a total, and no task.",
            "Delete it, or if it is a task, move it up.",
        )


def _column(rows: list[list[str]], n: int) -> list[str]:
    return [row[n] for row in rows if n < len(row) and not _NO_VALUE.fullmatch(row[n])]


def _unit_in(cells: list[str], below: list[list[str]]) -> str | None:
    """A word that shows a row to give units. It has no number over the columns of numbers.

    One plain word there may be a setting, if the row has a name as the others do.
    """
    columns = [_column(below, n) for n in range(len(cells))]
    numeric = [2 * sum(bool(_NUMBER.fullmatch(x)) for x in one) > len(one) for one in columns]
    over = [cell for cell, is_numeric in zip(cells, numeric, strict=True) if is_numeric]
    alone = [cell for cell, column in zip(cells, columns, strict=True) if not column]
    if any(x != "1" and _NUMBER.fullmatch(x) for x in over + alone):  # 1 is a ratio's unit
        return None
    words = [x for x in over if x != "1" and not _NO_VALUE.fullmatch(x)]
    have_names = not numeric[0] and len(columns[0]) == len(below)
    if have_names and _NO_UNIT.fullmatch(cells[0]):
        return next(iter(words), "-" if "-" in over else None)
    doubtful = [x for x in words if _UNIT.fullmatch(x) or not _SETTING.fullmatch(x)]
    if len(doubtful) == 1 and not (all(numeric) or _HEADING.fullmatch(cells[0])):
        doubtful = [x for x in doubtful if _UNIT.fullmatch(x) and not (x.isascii() and x.isalnum())]
    return next(iter(doubtful), None)


def as_name(heading: str, column: int) -> str:
    """`Sample ID` is {Sample_ID}. A heading in another script is {column2}."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", heading).strip("_")[:63]
    if not name:
        return f"column{column}" if heading.strip() else ""
    return f"_{name}" if name[0].isdigit() or name in ("index", "item") else name


def _as_spelt(name: str, spelt: dict[str, str]) -> str:
    """`{sample}` stands for the column `Sample` too. `{index}` and `{item}` stay jobwise's own."""
    used = spelt.get(name.upper(), name)
    return name if used in ("index", "item") else used


def _as_typed(text: str, separator: str, used: set[str]) -> list[Row] | str:
    """A header such as `a, b` shows that the space after a separator is no part of a value."""
    rows = _rows(text, separator, skip_space=True) if f"{separator} " in text else []
    if not isinstance(rows, str) and rows:
        number = rows[_header_in(rows, used)][0]
        header = re.split(r"\r\n|\r|\n", text, maxsplit=number)[number - 1]
        if 0 < header.count(separator) == header.count(f"{separator} "):
            return rows
    return _rows(text, separator)


def _rows(text: str, separator: str, *, skip_space: bool = False) -> list[Row] | str:
    """Those that are not empty, or what is wrong."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=skip_space, strict=True
    )
    try:
        return [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        return f"{reader.line_num}: {error}"


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _named(cells: list[str], used: set[str]) -> int:
    return len(used & {as_name(cell, n).upper() for n, cell in enumerate(cells, 1)})


def _header_in(rows: list[Row], used: set[str]) -> int:
    """The line with most of the columns in use, or else the first that is not like a title.

    A title fills at most two cells, and fewer than the rows do. Row names have no heading.
    """
    first = [cells for _, cells in rows[:_HEADER_WITHIN]]
    own = {name for name in used if not re.fullmatch(r"COLUMN\d+", name)}
    if any(matches := [_named(cells, own) for cells in first]):
        return matches.index(max(matches))
    widths = sorted(_filled(cells) for _, cells in rows[:1000])
    least = min(widths[len(widths) * 2 // 3], 3) if widths else 0
    return next((n for n, x in enumerate(first) if _filled(x[1:]) + 1 >= least), 0)


def _fit(rows: list[Row] | str, used: set[str], count: int) -> tuple[float, ...]:
    """The right separator splits the header, and gives the rows under it as many cells."""
    if isinstance(rows, str) or not rows:
        return 0, isinstance(rows, str), 0, count
    (_, header), *body = rows[_header_in(rows, used) :]
    alike = sum(len(cells) == len(header) for _, cells in body) / max(len(body), 1)
    return _named(header, used), len(header) > 1, alike, _filled(header)
