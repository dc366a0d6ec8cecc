"""Shows the live state: as a screen in a terminal, and as plain lines anywhere else."""

import threading
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.live import Live

from tofgesture_ros.cli.view.screen import LiveState, render_screen
from tofgesture_ros.core import topics
from tofgesture_ros.ros.watcher import subscribe_state

_REFRESH_PERIOD_S = 0.125
_DISCOVERY_DELAY_S = 2.0


def watch_namespace(node: Any, include_images: bool) -> LiveState:
    """Return a state that follows the namespace of `node`. Images cost more processor time."""
    state = LiveState(node.resolve_topic_name(topics.GESTURE))
    subscribe_state(node, state.add_event, state.set_value, state.set_faults, include_images)
    return state


def display_state(
    state: LiveState, finished: threading.Event, on_refresh: Callable[[], object] = lambda: None
) -> None:
    """Refresh the display until `finished` is set."""

    def refresh_until_finished(draw: Callable[[], None]) -> None:
        while not finished.wait(_REFRESH_PERIOD_S):
            draw()
            on_refresh()
        draw()

    console = Console()
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False, vertical_overflow="crop") as live:
            refresh_until_finished(lambda: live.update(render_screen(state), refresh=True))
    else:
        refresh_until_finished(_LinePrinter(state).print_changes)


class _LinePrinter:
    """Prints each gesture, and each change of status."""

    def __init__(self, state: LiveState) -> None:
        self._state, self._printed_event_count, self._refresh_count = state, 0, 0
        self._printed: set[str] = set()

    def print_changes(self) -> None:
        state = self._state
        for seconds, event in state.events[self._printed_event_count :]:
            print(f"{seconds:6.1f} s  {state.topic}  {event.describe()}", flush=True)
            self._printed_event_count += 1
        self._refresh_count += 1
        if self._refresh_count * _REFRESH_PERIOD_S >= _DISCOVERY_DELAY_S:
            lines = [f"status: {state.summary}"]
            lines += [line for faults in list(state.faults.values()) for line in faults]
            for line in lines:
                if line not in self._printed:
                    print(line, flush=True)
            self._printed = set(lines)
