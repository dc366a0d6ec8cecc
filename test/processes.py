"""Runs the product as users do, in processes of its own."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "tofgesture_ros"]


def run_command(*argv):
    return subprocess.run(
        [*COMMAND, *map(str, argv)], capture_output=True, text=True, timeout=200, cwd=ROOT
    )


def build_node_command(name, *ros_arguments):
    program = (
        f"import sys; sys.argv[0] = {name!r};"
        "from tofgesture_ros.ros.entry_points import main; sys.exit(main())"
    )
    return [sys.executable, "-c", program, "--ros-args", *ros_arguments]


@contextlib.contextmanager
def start_process(command, **options):
    """Yield a process with merged output, and kill it and its children on exit."""
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **{"cwd": ROOT, **options},
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
