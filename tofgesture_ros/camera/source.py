"""Where the camera node's images come from."""

import re
from pathlib import Path

from tofgesture_ros.core.errors import UserError

TOPIC, DEVICE, FILE = "topic", "device", "file"
IMAGE_TOPIC = "camera/image_raw"
DEBUG_TOPIC = "camera/debug_image"


def classify_source(source: str) -> str:
    """Return `TOPIC`, `DEVICE` or `FILE`, which is a replay. Raises `UserError`."""
    if re.fullmatch(r"\d+|/dev/(video|v4l/).*", source):
        return DEVICE
    path = Path(source).expanduser()
    if path.is_char_device() or (source.startswith("/dev/") and not path.exists()):
        return DEVICE
    if source and path.exists():
        return FILE
    if re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", source, re.ASCII):
        return TOPIC
    problem = f"there is no file or topic called {source!r}" if source else "no source is named"
    raise UserError(
        f"camera: {problem}; give an image topic, a device such as /dev/video0, or a video file"
    )
