"""Label files: one row of start, end and label per gesture, in any common CSV dialect."""

import csv
import datetime
import io
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.events.event import NONE
from tofgesture_ros.recordings.labels import Label, match_label
from tofgesture_ros.recordings.recording import prefix_errors, translate_read_errors

MAX_FILE_BYTES = 2 * 2**20
_MAX_HEADER_ROW = 50
_LONG_GESTURE_S = 60
_DELIMITERS = ",;\t|"
_ROW_INSIDE_CELL = re.compile(rf"\n *\d[\d.:]*[{_DELIMITERS}]")
_UNIT = r"(time|at)?(in)?(s|secs?|seconds|mmss|hh?mmss)?"
_COLUMN_NAMES = (
    re.compile(rf"(start|begin|from|onset){_UNIT}"),
    re.compile(rf"(end|stop|finish|to|offset){_UNIT}"),
    re.compile(r"(label|gesture|class|command)(s|name|label)?"),
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)", re.ASCII)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)([.,]\d+)? ?(Z|UTC|[+-]\d\d:?\d\d)?")
_DECIMAL = re.compile(r"\d+[.,]?\d*|[.,]\d+", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?e([+-]?\d\d?)", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", re.ASCII)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_MIN_NANOSECONDS = 1e17
_MAX_CHARS = 40
_ZERO_SECONDS = re.compile(r"(\d+):([0-5]?\d):00", re.ASCII)

type _Row = tuple[int, list[str]]
"""A line number and the stripped cells of that line."""


class _TimeParser:
    """Parses the times of one file, whose other cells determine the decimal separator."""

    def __init__(self, cells: Iterable[str]) -> None:
        numbers = [text for text in map(_strip_number, cells) if len(text) <= _MAX_CHARS]
        unambiguous = [text for text in numbers if not _AMBIGUOUS.fullmatch(text)]
        self._separators = {
            match[1] for text in unambiguous if (match := re.search(r"([.,])\d+$", text))
        }
        # Programs write a decimal point in every cell, and no thousands separator.
        if all("," not in text and (text == "0" or {*".:"} & {*text}) for text in numbers):
            self._separators = {"."}
        self._has_clock_seconds = any(
            text.count(":") == 2 and not _ZERO_SECONDS.fullmatch(text) for text in numbers
        )

    def check_clock_format(self, cell: str, implausible: bool) -> None:
        """Raise `UserError` if `cell` may be a typed m:ss that a spreadsheet saved as h:mm:00.

        Other h:mm:ss cells with seconds resolve the ambiguity, unless the row is `implausible`.
        """
        clock = _ZERO_SECONDS.fullmatch(_strip_number(cell))
        if clock and (implausible or not self._has_clock_seconds):
            hours, minutes = int(clock[1]), int(clock[2])
            if seconds := 60 * hours + minutes:
                raise UserError(
                    f"{cell!r} is ambiguous: a spreadsheet saves {hours}:{minutes:02} (minutes and "
                    f"seconds) that way; write it in seconds, as {seconds} or {60 * seconds}"
                )

    def parse_time(self, cell: str) -> float:
        """Return the time in seconds. Raises `UserError`."""
        text = _strip_number(cell) if len(cell) <= _MAX_CHARS else ""
        if date := text and _DATE.fullmatch(cell):
            return _parse_date(date)
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, seconds = clock.groups("0")
            return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            if len(self._separators) != 1:
                raise UserError(
                    f"{cell!r} could be a decimal or thousands; "
                    f"write {text.replace(',', '.')}0 or {text.replace(ambiguous[1], '')}"
                )
            if ambiguous[1] not in self._separators:
                text = text.replace(ambiguous[1], "")
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        if scientific := _SCIENTIFIC.fullmatch(text):
            if int(scientific[2]) > len(scientific[1] or ""):
                raise UserError(f"{cell!r} may have lost digits; format the column as numbers")
        elif not _DECIMAL.fullmatch(text):
            raise UserError(
                f"{cell[:_MAX_CHARS]!r} is not a time; write seconds, such as 75.5, or mm:ss"
            )
        number = float(text.replace(",", "."))
        return number / 1e9 if number >= _MIN_NANOSECONDS else number


def _strip_number(cell: str) -> str:
    """Remove a unit, a plus sign, and the spaces and apostrophes that group digits."""
    text = re.sub(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", cell)
    return re.sub(r"^['+]|\s?(s|secs?|seconds?)$", "", text.lower())


def _parse_date(date: re.Match[str]) -> float:
    day, time, fraction, zone = date.groups("")
    if not zone:
        raise UserError(f"{date[0]!r} has no time zone; add Z or an offset such as +02:00")
    try:
        text = day + time + zone.replace("UTC", "Z")
        parsed = datetime.datetime.strptime(text, "%Y-%m-%d%H:%M:%S%z")
    except ValueError:
        raise UserError(f"{date[0]!r} is not a valid date; correct it") from None
    return parsed.timestamp() + float("0" + fraction.replace(",", "."))


def read_label_csv(path: Path, known: Collection[str] | None = None) -> list[Label]:
    """Return the sorted labels, with their times as written. Raises `UserError`."""
    with translate_read_errors(path), prefix_errors(path), path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise UserError(f"the file exceeds the {MAX_FILE_BYTES >> 20} MB limit for label files")
        if b"\0" in data:
            raise UserError("the file is not UTF-8 text; save it as CSV UTF-8")
        try:
            return _parse_labels(*_find_table(data.decode("utf-8-sig", errors="replace")), known)
        except csv.Error as error:
            raise UserError(str(error)) from None


def write_label_csv(path: Path, labels: Iterable[Label]) -> None:
    """Write a new file. Raises `OSError`."""
    with path.open("x", newline="", encoding="utf-8") as file:
        rows = [(f"{label.start:.2f}", f"{label.end:.2f}", label.name) for label in labels]
        csv.writer(file, lineterminator="\n").writerows([("start", "end", "label"), *rows])


def _find_table(text: str) -> tuple[list[_Row], tuple[int, ...], int]:
    """Return the data rows, the indices of the start, end and label columns, and the column count.

    The delimiter is the first that yields a header. A table without a header has three columns.
    """
    for delimiter in _DELIMITERS + " ":
        rows = _split_rows(text, delimiter)
        for index, (line_number, cells) in enumerate(rows[:_MAX_HEADER_ROW]):
            if columns := _find_columns(line_number, cells):
                return [row for row in rows[index + 1 :] if row[1] != cells], columns, len(cells)
    for delimiter in reversed(_DELIMITERS):
        rows = _split_rows(text, delimiter)
        if rows and len(cells := rows[0][1]) == 3 and all(cell[:1].isdigit() for cell in cells[:2]):
            return rows, (0, 1, 2), 3
    raise UserError("no header was found; begin with the line start,end,label")


def _split_rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        # A header may be written as a comment, as numpy writes it.
        if cells and (not _is_comment(cells) or _find_columns(reader.line_num, cells)):
            rows.append((reader.line_num, cells))
    return rows


def _is_comment(cells: list[str]) -> bool:
    """False for a spreadsheet's `#VALUE!` or `####`: skipping that row would drop a label."""
    first = cells[0]
    return first.split()[:1] == ["#"] or (first.startswith("#") and len(cells) == 1)


def _find_columns(line_number: int, cells: list[str]) -> tuple[int, ...]:
    """Return the indices of the start, end and label columns, or () if `cells` is no header."""
    keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    matches = [[i for i, key in enumerate(keys) if name.fullmatch(key)] for name in _COLUMN_NAMES]
    if not all(matches):
        return ()
    if duplicates := next((columns for columns in matches if len(columns) > 1), None):
        names = " and ".join(repr(cells[column]) for column in duplicates)
        raise UserError(f"line {line_number}: the columns {names} are synonyms; rename one")
    return tuple(columns[0] for columns in matches)


def _parse_labels(
    rows: list[_Row], columns: tuple[int, ...], column_count: int, known: Collection[str] | None
) -> list[Label]:
    fields = [[cells[i] if i < len(cells) else "" for i in columns] for _, cells in rows]
    times = _TimeParser(cell for row in fields for cell in row[:2])
    line_numbers: dict[Label, int] = {}
    for (line_number, cells), (start, end, name) in zip(rows, fields, strict=True):
        with prefix_errors(f"line {line_number}"):
            if any(map(_ROW_INSIDE_CELL.search, cells)):
                raise UserError("an unclosed quote above includes other rows; close it")
            if len(cells) > column_count:
                raise UserError(
                    f"the row has {len(cells)} cells where {column_count} are expected; "
                    "name every column, and put quotes around a decimal comma"
                )
            if not (start and end and name):
                raise UserError("the row needs a start, an end and a label; complete or delete it")
            label = Label(times.parse_time(start), times.parse_time(end), match_label(name, known))
            too_long = label.name != NONE and label.end - label.start >= _LONG_GESTURE_S
            for cell in (start, end):
                times.check_clock_format(cell, too_long or label.end < label.start)
            if label.end < label.start:
                raise UserError(f"end={end} is before start={start}; correct the row")
            if label in line_numbers:
                raise UserError(f"the row repeats line {line_numbers[label]}; delete one of them")
        line_numbers[label] = line_number
    return sorted(line_numbers)
