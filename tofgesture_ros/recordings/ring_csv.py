"""Ring CSVs: a header, a time column in seconds, and 64 distances in mm for each sensor."""

import array
import contextlib
import csv
import itertools
import math
import operator
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import MAX_SENSORS, Array
from tofgesture_ros.recordings.recording import prefix_errors, translate_read_errors
from tofgesture_ros.recordings.timeline import build_timeline, reorder_items
from tofgesture_ros.ring.frame import ZONES, RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

MAX_LINE_CHARS = 100_000
_MAX_HEADER_LINE = 50
_TIME_NAME = re.compile(r"(t|time|timestamp|stamp|seconds)(s|sec|secs|seconds)?")
_ZONE_NAME = re.compile(r"(?:s(?:ensor)?(\d+))?z(?:one)?(\d+)")
_MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "null", "none"}


type _Lines = Iterator[tuple[int, str]]
"""Each non-empty line with its number."""


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    time_column: int | None
    zone_columns: list[int]


def read_ring_csv(
    path: Path, fps: float | None = None, geometry: RingGeometry | None = None
) -> Iterator[RingFrame]:
    """Yield the frames in time order. `fps` applies if there is no time column."""
    with (
        translate_read_errors(path),
        prefix_errors(path),
        path.open(encoding="utf-8-sig", errors="replace") as file,
    ):
        values, lines = array.array("d"), _read_lines(file)
        with contextlib.suppress(UserError):  # the second pass raises it, after the valid rows
            for _, stamp, cells in _parse_rows(lines, _find_header(lines), fps):
                values.extend((stamp, hash("\0".join(cells))))
        stamps, checksums = np.reshape(values, (-1, 2)).T
        timeline = build_timeline(stamps, stamps, checksums)
        # At any other rate no gesture would be detected, and nothing would report the cause.
        if len(timeline.stamps) > 1 and not 0 < (step := np.median(np.diff(timeline.stamps))) < 0.3:
            raise UserError(f"the rows are {step:g} s apart; give times in seconds, at 8 to 15 Hz")
        file.seek(0)
        yield from reorder_items(_parse_frames(_read_lines(file), fps, geometry), timeline.indices)
        if not values:
            raise UserError("the file has a header but no rows")


def write_ring_csv(path: Path, frames: Iterable[RingFrame], geometry: RingGeometry) -> None:
    """Write a new file, with 0 for a zone with no target and a blank for an invalid one."""
    with path.open("x", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        zones = itertools.product(range(geometry.sensors), range(ZONES))
        writer.writerow(["time", *(f"s{sensor}_z{zone}" for sensor, zone in zones)])
        for frame in frames:
            raw = np.nan_to_num(geometry.to_raw_zones(frame.panorama) * 1000, nan=-1, posinf=0)
            cells = np.rint(raw).astype(int).ravel().tolist()
            writer.writerow([f"{frame.stamp:.4f}", *("" if mm < 0 else mm for mm in cells)])


def _read_lines(file: TextIO) -> _Lines:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), start=1):
        if len(line) == MAX_LINE_CHARS or "\0" in line:
            raise UserError(f"line {number} is too long or not text; save the file as UTF-8 CSV")
        if line.strip(' \t\n,;|"'):
            yield number, line


def _parse_frames(
    lines: _Lines, fps: float | None, geometry: RingGeometry | None
) -> Iterator[RingFrame]:
    header = _find_header(lines)
    count = len(header.zone_columns) // ZONES
    if geometry and geometry.sensors != count and geometry != RingGeometry():
        raise UserError(f"the file has {count} sensors but the parameters say {geometry.sensors}")
    geometry = (geometry or RingGeometry()).resize(count)
    get_zone_cells = operator.itemgetter(*header.zone_columns)
    for line_number, stamp, cells in _parse_rows(lines, header, fps):
        with prefix_errors(f"line {line_number}"):
            depths = _parse_depths(get_zone_cells(cells))
        yield RingFrame(stamp, geometry.panorama(depths.reshape(count, ZONES)), "tof_ring")


def _parse_rows(
    lines: _Lines, header: _Header, fps: float | None
) -> Iterator[tuple[int, float, list[str]]]:
    """Yield the line number, the stamp and the cells of each data row."""
    delimiter, names, time_column, zone_columns = header
    if time_column is None and not fps:
        raise UserError("the file has no column named time; add one in seconds, or give --fps")
    last_column = max(*zone_columns, time_column or 0)
    for index, (line_number, line) in enumerate(lines):
        cells = _split_line(line, delimiter)
        if (line.startswith("#") and len(cells) <= last_column) or cells == names:
            continue
        with prefix_errors(f"line {line_number}"):
            if len(cells) <= last_column or "".join(cells[len(names) :]).strip():
                raise UserError(
                    f"the row has {len(cells)} cells, expected {len(names)}; correct or delete it"
                )
            stamp = index / (fps or 1) if time_column is None else _parse_time(cells[time_column])
        yield line_number, stamp, cells


def _split_line(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.rstrip("\n").split(delimiter)


def _find_header(lines: _Lines) -> _Header:
    for number, line in itertools.islice(lines, _MAX_HEADER_LINE):
        delimiter = next((char for char in "\t;|" if line.count(char) >= ZONES - 1), ",")
        names = _split_line(line, delimiter)
        keys = [re.sub(r"[\W_]", "", name.lower()) for name in names]
        zones = [index for index, key in enumerate(keys) if re.search(r"\d", key)]
        if len(zones) < ZONES // 2:
            continue
        is_numbered = keys[zones[0] :][:3] in (["0", "1", "2"], ["1", "2", "3"])
        if all(keys[index].isdigit() for index in zones) and not is_numbered:
            raise UserError(f"line {number} contains data; add the header time,s0_z0,s0_z1,...")
        named = {index: match for index in zones if (match := _ZONE_NAME.fullmatch(keys[index]))}
        if named:
            zones = sorted(named, key=lambda index: [int(n or 0) for n in named[index].groups()])
        if len(zones) % ZONES or len(zones) > ZONES * MAX_SENSORS:
            raise UserError(
                f"found {len(zones)} distance columns; expected 64 for each of 1 to 10 sensors"
            )
        time = next((index for index, key in enumerate(keys) if _TIME_NAME.fullmatch(key)), None)
        return _Header(delimiter, names, time, zones)
    raise UserError("no header with 64 distance columns was found; is this a ring CSV?")


def _parse_time(cell: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(seconds := float(cell.replace(",", "."))):
            return seconds
    raise UserError(f"the time {cell[:30]!r} is not a number; write it in seconds")


def _parse_depths(cells: Iterable[str]) -> Array:
    try:
        millimetres = np.array([cell or "nan" for cell in cells], np.float64)
    except ValueError:
        millimetres = np.array([_parse_millimetres(cell) for cell in cells])
    if (is_small := (millimetres > 0) & (millimetres < 10)).any():
        has_decimals = np.array([cell.strip().endswith((".000", ",000")) for cell in cells])
        has_decimals |= millimetres > np.floor(millimetres)
        if has_decimals[is_small].any() and is_small.sum() > has_decimals[millimetres >= 10].sum():
            raise UserError("distances such as 1.234 could be metres or thousands; write whole mm")
    return np.where(millimetres <= 0, np.inf, np.minimum(millimetres, 1e6) / 1000)


def _parse_millimetres(cell: str) -> float:
    text = "".join(cell.split()).lower().replace("\N{MINUS SIGN}", "-")
    if text in _MISSING_VALUES:
        return np.nan
    try:
        return float(text.removesuffix("mm").replace(",", "."))
    except ValueError:
        raise UserError(f"{cell[:30]!r} is not a distance; write mm, or leave it blank") from None
