import io

import numpy as np
from PIL import Image
from rich.console import Console

from tofgesture_ros.cli.view.animation import Animation
from tofgesture_ros.cli.view.screen import LiveState, render_screen
from tofgesture_ros.events.event import Event


def create_full_state():
    state, panorama = LiveState("/gesture"), np.full((8, 80), 0.5)
    panorama[:, :8] = np.nan
    state.set_value("panorama", panorama)
    state.set_value("image", np.zeros((120, 160, 3), np.uint8))
    state.set_value("heartbeat", {"ready": True, "muted": True, "stop_held": False, "blind": [1]})
    state.set_value("ring", {"scores": dict.fromkeys(["stop", "come_here", "spin"], 0.5)})
    state.set_value("camera", {"scores": dict.fromkeys("abcde", 1), "gates": "faces 1"})
    state.faults["driver"] = ["sensor 9: no frames " * 9] * 5
    for label in ["old"] * 9 + ["[bold]wave"]:
        state.add_event(Event(label, True, 1, "ring", 0, 0))
    return state


def render_text(state):
    console = Console(file=io.StringIO(), width=80)
    console.print(render_screen(state))
    return console.file.getvalue()


def test_everything_fits_a_standard_terminal():
    text = render_text(create_full_state())
    assert len(text.splitlines()) <= 24
    for part in ("muted, blind at 1", "9 lost", "0 ok", "faces 1", "[bold]wave", "━" * 10 + "·"):
        assert part in text


def test_missing_nodes_are_reported():
    text = render_text(LiveState("/gesture"))
    assert "no heartbeat" in text
    assert "no ring frames" in text


def test_the_animation_shows_each_screen(tmp_path):
    animation = Animation(tmp_path / "view.gif")
    for state in (LiveState("/gesture"), create_full_state()):
        animation.add_screen(render_screen(state))
    animation.save_gif()
    with Image.open(tmp_path / "view.gif") as gif:
        assert gif.n_frames == 2
