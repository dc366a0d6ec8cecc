"""`tofgesture watch`: the running nodes, live in a terminal."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the verb's arguments."""
    parser.add_argument("--namespace", default="/", help="such as /sim or /replay (default: /)")


def run(arguments: argparse.Namespace) -> int:
    """Show until Ctrl-C."""
    from tofgesture_ros.cli.view.display import display_state, watch_namespace
    from tofgesture_ros.ros.process import catch_signals, open_background_node

    with catch_signals() as finished, open_background_node("watch", arguments.namespace) as node:
        display_state(watch_namespace(node, include_images=sys.stdout.isatty()), finished)
    return 0
