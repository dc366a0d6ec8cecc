"""Jester in the layouts of its three downloads: label tables and one directory per clip."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import CAMERA
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.recordings.labels import normalize_label

MAX_TABLE_BYTES = 64 * 2**20
_TABLE_NAME = re.compile(r"(?:jester-v1-)?(train|validation|test)(?:-answers)?\.csv")
_FRAMES_DIRECTORY = "20bn-jester-v1"


def find_jester_takes(directory: Path, known: Collection[str]) -> list[Take] | None:
    """Return None if `directory` does not have a Jester layout. Raises `UserError`."""
    children = {path.name.lower(): path for path in directory.iterdir()}
    files = list(children.values())
    if "labels" in children and children["labels"].is_dir():
        files += children["labels"].iterdir()
    tables = [(p, m[1]) for p in sorted(files) if (m := _TABLE_NAME.fullmatch(p.name.lower()))]
    roots = {split: children.get(split) or children.get(_FRAMES_DIRECTORY) for _, split in tables}
    if not any(roots.values()):
        if _FRAMES_DIRECTORY in children:
            raise UserError(f"{directory} has Jester's frames but no labels; add its CSV files")
        return None
    takes: dict[Path, Take] = {}
    for table, split in tables:
        rows, root = dict(read_label_table(table, known)), roots[split]
        # Users often extract only some of the 148,092 clips, but keep the whole tables.
        clips = [path for path in root.iterdir() if path.name in rows] if root else []
        for clip in sorted(clips):
            take = Take(clip, CAMERA, rows[clip.name], split=split)
            if takes.setdefault(clip, take) != take:
                raise UserError(f"{table} lists clip {clip.name}, as another table does; keep one")
    if not takes:
        raise UserError(f"no clip that {tables[0][0]} lists is in {directory}; extract the frames")
    return list(takes.values())


def read_label_table(path: Path, known: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each clip's id and label. The test table may have only ids. Raises `UserError`."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} exceeds the {MAX_TABLE_BYTES >> 20} MB limit for label tables")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text or "\ufffd" in text:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=max(";,\t|", key=text.count))
    columns: list[int] = []
    names, labels = dict[str, str](), dict[str, str]()
    try:
        for row in reader:
            cells = [cell.strip().strip('"') for cell in row]
            values = [cell for cell in cells if cell]
            keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if id_keys := {"videoid", "id"}.intersection(keys):
                columns = [keys.index(max(id_keys))]
                columns.append(keys.index("label") if "label" in keys else len(keys))
                continue
            fields = [cells[column] for column in columns if column < len(cells)] or values
            clip, name, *_ = [*fields, "", ""]
            clip = clip.removesuffix(".0")
            if not (clip.isascii() and clip.isdecimal()):
                is_title = len(values) == 1 and not labels
                if values and not is_title and not values[0].startswith("#"):
                    raise UserError(f"{clip[:40]!r} is not a clip's number; write id;label")
            elif name:
                label = names[name] = names.get(name) or normalize_label(name, known)
                if labels.setdefault(clip, label) != label:
                    raise UserError(f"clip {clip} is also labelled {labels[clip]}; delete one line")
                yield clip, label
            elif "test" not in path.name.lower():
                raise UserError(f"clip {clip} has no label; write id;label")
    except (UserError, csv.Error) as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}") from None
    if not labels and "test" not in path.name.lower():
        raise UserError(f"{path} labels no clips; write one id;label on each line")
