"""Serial port names that survive a replug, and error messages for ports."""

import errno
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

SERIAL_NAMES = Path("/dev/serial")


def list_usb_ports() -> list[ListPortInfo]:
    """Return the USB serial ports, without opening any."""
    return sorted(port for port in list_ports.comports() if port.vid)


def get_stable_name(path: str) -> str:
    """Return udev's name for a device such as /dev/ttyACM0, whose number follows plug order."""
    by_id, by_path = (
        {os.path.realpath(link): str(link) for link in sorted((SERIAL_NAMES / kind).glob("*"))}
        for kind in ("by-id", "by-path")
    )
    # Adapters without serial numbers share one by-id link, which goes to the last plugged in.
    return (by_id if by_id.keys() >= by_path.keys() else by_path).get(path, path)


def expand_port_patterns(patterns: Iterable[str]) -> list[str]:
    """Return the ports in order, with each glob replaced by its matches sorted by stable name."""
    paths = []
    for pattern in patterns:
        matches = (
            map(get_stable_name, glob.glob(pattern))
            if glob.escape(pattern) != pattern
            else [pattern]
        )
        paths += sorted(matches, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), path))
    return list(dict.fromkeys(paths))


def find_port_users(path: str) -> list[str]:
    """Return the processes that have the port open, among those visible to this user."""
    device, processes = os.path.realpath(path), []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            opened = {os.path.realpath(link) for link in (process / "fd").iterdir()}
            # The creator of a pseudo-terminal holds both ends, and is the bridge, not a reader.
            is_creator = device.startswith("/dev/pts/") and os.path.realpath("/dev/ptmx") in opened
            if device in opened and not is_creator:
                processes.append(f"{(process / 'comm').read_text().strip()} (pid {process.name})")
        except OSError:
            continue
    return processes


def describe_busy_port(path: str, programs: Iterable[str] = ()) -> str:
    """Return the message for a port that another program has."""
    owner = ", ".join(programs) or "the other driver, terminal, ModemManager or brltty"
    return f"{path} is busy; stop {owner}"


def describe_port_error(path: str, error: BaseException) -> str:
    """Return the cause and the fix of an error from opening or reading a port."""
    code = getattr(error, "errno", None) or getattr(error.__cause__, "errno", None)
    if code == errno.ENOENT:
        others = ", ".join(port.device for port in list_usb_ports()) or "none"
        return (
            f"{path} does not exist; plug the bridge in or name it with port:= "
            f"(USB serial ports here: {others})"
        )
    if code == errno.EACCES:
        group = "i2c" if "i2c" in Path(path).name else "dialout"
        return f"no permission for {path}; run sudo usermod -aG {group} $USER and log in again"
    if code in (errno.EBUSY, errno.EAGAIN):
        return describe_busy_port(path)
    return f"{path} failed ({error}); check port:=, format:= and the wiring"
