"""Records the live view as an animated GIF."""

import itertools
import time
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console, RenderableType
from rich.style import Style
from rich.terminal_theme import MONOKAI

from tofgesture_ros.cli.view.screen import COLUMNS, ROWS
from tofgesture_ros.core.errors import UserError

_CELL_WIDTH, _CELL_HEIGHT = 9, 18


class Animation:
    """Collects screens while the view runs, and draws them afterwards."""

    def __init__(self, path: Path) -> None:
        if path.exists() or path.suffix.lower() != ".gif" or not path.parent.is_dir():
            raise UserError(f"cannot write {path}; name a new .gif file in an existing directory")
        self._path = path
        self._screens: list[tuple[float, RenderableType]] = []
        self._console = Console(width=COLUMNS, height=ROWS)
        font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSansMono.ttf")
        self._font = ImageFont.truetype(str(font), 15)

    def add_screen(self, screen: RenderableType) -> None:
        """Store `screen` with the current time."""
        self._screens.append((time.monotonic(), screen))

    def save_gif(self) -> None:
        """Write the file."""
        times, screens = zip(*self._screens, strict=True)
        durations = [1000 * (later - earlier) for earlier, later in itertools.pairwise(times)]
        first, *rest = map(self._draw_screen, screens)
        first.save(
            self._path, save_all=True, append_images=rest, duration=[*durations, 1500], loop=0
        )

    def _draw_screen(self, screen: RenderableType) -> Image.Image:
        size = (COLUMNS + 2) * _CELL_WIDTH, (ROWS + 1) * _CELL_HEIGHT
        image = Image.new("RGB", size, MONOKAI.background_color)
        canvas = ImageDraw.Draw(image)
        for row, line in enumerate(self._console.render_lines(screen)):
            left, top = _CELL_WIDTH, row * _CELL_HEIGHT + _CELL_HEIGHT // 2
            for text, style, _ in line:
                style, right = style or Style(), left + len(text) * _CELL_WIDTH
                colour = style.color.get_truecolor(MONOKAI) if style.color else (215, 215, 215)
                if style.bgcolor:
                    background = style.bgcolor.get_truecolor(MONOKAI)
                    canvas.rectangle((left, top, right, top + _CELL_HEIGHT), background)
                    canvas.rectangle((left, top, right, top + _CELL_HEIGHT // 2 - 1), colour)
                else:
                    canvas.text((left, top), text, (130,) * 3 if style.dim else colour, self._font)
                left = right
        return image.quantize(64, dither=Image.Dither.NONE)
