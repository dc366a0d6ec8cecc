"""Gesture labels, their names, and the take metadata that a bag stores with them."""

import contextlib
import dataclasses
import json
import math
import re
import unicodedata
from collections.abc import Collection
from typing import Any

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import STOP
from tofgesture_ros.events.event import NONE

LABELS_TOPIC, LABELS_VERSION = "gesture/labels", 1
TAKE_TOPIC, TAKE_VERSION = "gesture/take", 1
MAX_NAME_CHARS = 48
_ALIASES = {
    **dict.fromkeys(("no_gesture", "doing_other_things", "background"), NONE),
    **dict.fromkeys(("negative", "negatives"), NONE),
    "stop_sign": STOP,
    **{f"swiping_{side}": f"swipe_{side}" for side in ("left", "right", "up", "down")},
}
_MIRROR_WORDS = {"left": "right", "clockwise": "counterclockwise", "cw": "ccw"}
_MIRROR_WORDS |= {second: first for first, second in _MIRROR_WORDS.items()}
_JSON_ERRORS = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclasses.dataclass(frozen=True, order=True)
class Label:
    """One gesture's interval in seconds. The name `none` marks an interval with no gesture."""

    start: float
    end: float
    name: str

    def shift_times(self, seconds: float) -> "Label":
        """Return a copy with `seconds` added to `start` and `end`."""
        return Label(self.start + seconds, self.end + seconds, self.name)

    def to_json(self) -> str:
        """Serialize for `gesture/labels`, whose times are on the clock of the header stamps."""
        fields = {"label": self.name, "start": self.start, "end": self.end}
        return json.dumps({"version": LABELS_VERSION, **fields})

    @classmethod
    def from_json(cls, text: str) -> "Label":
        """Parse a label, ignoring fields added by later releases. Raises `UserError`."""
        with contextlib.suppress(*_JSON_ERRORS):
            fields = _parse_versioned_json(text, LABELS_VERSION)
            label = cls(float(fields["start"]), float(fields["end"]), fields["label"].strip())
            if -math.inf < label.start <= label.end < math.inf:
                return label
        raise UserError(f"{text[:60]!r} is not a label; expected {cls(1.5, 3, STOP).to_json()}")


@dataclasses.dataclass(frozen=True)
class TakeMetadata:
    """The content of `gesture/take`. The field names are the stored JSON keys."""

    person: str
    asked: str = ""
    """The text of the prompt."""
    mirrored: bool | None = None
    """Whether the stored images are horizontally flipped; None if that was not recorded."""

    def to_json(self) -> str:
        """Serialize for `gesture/take`."""
        return json.dumps({"version": TAKE_VERSION, **vars(self)})

    @classmethod
    def from_json(cls, text: str) -> "TakeMetadata":
        """Parse the metadata, ignoring fields added by later releases. Raises `UserError`."""
        with contextlib.suppress(*_JSON_ERRORS):
            fields = _parse_versioned_json(text, TAKE_VERSION)
            if isinstance(mirrored := fields.get("mirrored"), bool | None):
                return cls(fields["person"].strip(), str(fields.get("asked", "")), mirrored)
        raise UserError(f"the {TAKE_TOPIC} message is damaged; record the take again")


def match_label(text: str, known: Collection[str] | None) -> str:
    """Return the `known` label that equals `text` apart from case and punctuation.

    If `known` is None, any other text is converted to snake case. Raises `UserError`.
    """
    names = [*(known or ()), NONE]
    if text in names:
        return text
    words = _split_words(text)
    matches = {name for name in names if words and "".join(_split_words(name)) == "".join(words)}
    if len(matches) == 1:
        return matches.pop()
    if known is None and words:
        return "_".join(words)
    raise UserError(f"unknown label {text[:40]!r}; use one of: {', '.join(dict.fromkeys(names))}")


def normalize_label(text: str, known: Collection[str]) -> str:
    """Resolve `text` to a `known` label or an alias, or else to a new label. Raises `UserError`."""
    with contextlib.suppress(UserError):
        name = match_label(text, [*known, STOP, *_ALIASES])
        return _ALIASES.get(name, name)
    if len(text) > MAX_NAME_CHARS or not any(map(str.isalnum, text)):
        raise UserError(f"{text[:60]!r} is not a label; use 1 to {MAX_NAME_CHARS} alphanumerics")
    return match_label(text, None)


def mirror_label(label: str) -> str:
    """Return the label of the horizontally flipped gesture: `point_right` for `point_left`."""
    return "_".join(_MIRROR_WORDS.get(word, word) for word in label.split("_"))


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def _parse_versioned_json(text: str, max_version: int) -> Any:
    fields = json.loads(text)
    if (version := fields["version"]) > max_version:
        raise UserError(f"unsupported message version {version}; upgrade tofgesture")
    return fields
