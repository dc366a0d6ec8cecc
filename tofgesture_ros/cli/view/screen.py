"""The live view's state, and its rendering in 80 columns by 24 rows."""

import dataclasses
import functools
import math
import time
from typing import Any

import numpy as np
from rich.color import Color
from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from tofgesture_ros.core.types import Array
from tofgesture_ros.events.arbiter import SILENT_AFTER_S
from tofgesture_ros.events.event import Event
from tofgesture_ros.ring.frame import SIDE, RingFrame

COLUMNS, ROWS = 80, 24
_IMAGE_SIZE = 24, 32
_BAR_WIDTH = 20
_DEPTHS_M = (0.15, 0.35, 0.6, 1.0, 2.0, 4.0)
_DEPTH_COLOURS = np.array(
    [(255, 255, 210), (255, 190, 40), (235, 70, 60), (130, 40, 140), (35, 35, 110), (12, 12, 30)]
)
_INVALID_COLOUR = (60, 60, 60)


@dataclasses.dataclass
class LiveState:
    """Written by the subscriber's thread and read by the view's."""

    topic: str
    events: list[tuple[float, Event]] = dataclasses.field(default_factory=list)
    """Each with the seconds since the view started."""
    faults: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """By node."""
    start_time: float = dataclasses.field(default_factory=time.monotonic)
    _latest: dict[str, tuple[float, Any]] = dataclasses.field(default_factory=dict)

    def set_value(self, name: str, value: Array | dict[str, Any]) -> None:
        """Store the latest `panorama`, `image`, `heartbeat`, or a source's scores by its name."""
        self._latest[name] = time.monotonic(), value

    def get_value(self, name: str) -> Any:
        """Return None for a stale value, so that a dead sensor never looks like a still scene."""
        update_time, value = self._latest.get(name, (-math.inf, None))
        return value if time.monotonic() - update_time <= SILENT_AFTER_S else None

    def set_faults(self, node: str, faults: list[str]) -> None:
        """Replace the faults of `node`."""
        self.faults[node] = faults

    def add_event(self, event: Event) -> None:
        """Add a gesture."""
        self.events.append((time.monotonic() - self.start_time, event))

    @property
    def summary(self) -> str:
        """The heartbeat as one line of text."""
        if (heartbeat := self.get_value("heartbeat")) is None:
            return "no heartbeat: are the nodes running in this namespace?"
        parts = ["ready" if heartbeat["ready"] else "not ready"]
        parts += [name.replace("_", " ") for name in ("muted", "stop_held") if heartbeat[name]]
        if heartbeat.get("reason"):
            parts.append(heartbeat["reason"])
        elif heartbeat["blind"]:
            parts.append(f"blind at {len(heartbeat['blind'])} bearing(s)")
        return ", ".join(parts)


def render_screen(state: LiveState) -> RenderableType:
    """Render the current state."""
    healthy = state.summary == "ready"
    title = Text.assemble(
        (f"{state.topic}  ", "bold"), (state.summary, "green" if healthy else "red")
    )
    lower_panel = Table.grid()
    lower_panel.add_column(width=COLUMNS - _IMAGE_SIZE[1])
    lower_panel.add_row(_render_scores(state), _render_image(state.get_value("image")))
    faults = [Text(line, "yellow") for lines in list(state.faults.values()) for line in lines]
    events = [
        Text(f"{seconds:6.1f} s  {event.describe()}", "green" if event.motion else "red")
        for seconds, event in state.events[-(5 - len(faults[:2])) :][::-1]
    ]
    ring = _render_ring(state.get_value("panorama"))
    rows: list[RenderableType] = [title, *ring, Text(), lower_panel, *faults[:2], *events]
    for row in rows:
        if isinstance(row, Text):
            row.no_wrap, row.overflow = True, "crop"
    return Group(*rows)


def _render_ring(panorama: Array | None) -> list[Text]:
    if panorama is None:
        return [Text("\n\nno ring frames\n\n", "dim")]
    depths = np.nan_to_num(panorama, nan=0, posinf=_DEPTHS_M[-1])
    colours = np.dstack([np.interp(depths, _DEPTHS_M, channel) for channel in _DEPTH_COLOURS.T])
    colours[np.isnan(panorama)] = _INVALID_COLOUR
    names = [
        (f"{sensor} {'lost' if missing else 'ok'}".center(SIDE), "bold red" if missing else "dim")
        for sensor, missing in enumerate(RingFrame(0, panorama).missing)
    ]
    return [_render_half_blocks(colours), Text.assemble(*reversed(names))]


def _render_scores(state: LiveState) -> Text:
    text = Text()
    for source in ("ring", "camera"):
        if (view := state.get_value(source)) and "scores" in view:
            text.append(source, "bold").append(f"  {view.get('gates', '')}"[:41] + "\n", "dim")
            for label, score in view["scores"].items():
                filled = round(score * _BAR_WIDTH)
                text.append(f"  {label[:14]:<14}").append("━" * filled, "cyan")
                text.append("·" * (_BAR_WIDTH - filled), "dim").append(f" {score:.2f}\n")
    text.rstrip()
    return text


def _render_image(bgr: Array | None) -> Text:
    if bgr is None:
        return Text()
    for axis, count in enumerate(_IMAGE_SIZE):
        edges = np.linspace(0, bgr.shape[axis], count + 1).astype(int)
        sizes = np.maximum(np.diff(edges), 1).reshape([-1, 1, 1][: 3 - axis])
        bgr = np.add.reduceat(bgr, edges[:-1], axis, np.float32) / sizes
    return _render_half_blocks(bgr[..., ::-1])


def _render_half_blocks(colours: Array) -> Text:
    """Render an RGB image at two rows of pixels per line."""
    rows = (colours.astype(int) & 0xF8).tolist()
    lines = [
        Text.assemble(
            *(("▀", _create_cell_style(*top, *bottom)) for top, bottom in zip(*pair, strict=True))
        )
        for pair in zip(rows[::2], rows[1::2], strict=True)
    ]
    return Text("\n").join(lines)


@functools.lru_cache(maxsize=8192)
def _create_cell_style(*channels: int) -> Style:
    return Style(color=Color.from_rgb(*channels[:3]), bgcolor=Color.from_rgb(*channels[3:]))
