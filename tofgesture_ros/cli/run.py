"""`tofgesture run`: the launch file's nodes in one process."""

import argparse
import contextlib
import subprocess
import sys

from tofgesture_ros.ros.arguments import Arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the verb's arguments."""
    parser.add_argument("assignments", nargs="*", metavar="name:=value", help="the arguments below")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(
        f"  {name + ':=':<27}{description}"
        for name, description in Arguments.get_descriptions().items()
    )


def run(arguments: argparse.Namespace) -> int:
    """Run until Ctrl-C."""
    from tofgesture_ros.ros.plan import check_not_running, create_plan
    from tofgesture_ros.ros.process import create_node_factories, open_ros_context, spin_nodes

    plan = create_plan(Arguments.parse(arguments.assignments))
    check_not_running(plan)
    if plan.notice:
        print(plan.notice, file=sys.stderr)
    with contextlib.ExitStack() as cleanup, open_ros_context([]) as finished:
        if plan.rviz:
            cleanup.callback(cleanup.enter_context(subprocess.Popen(plan.rviz)).terminate)
        spin_nodes(create_node_factories(plan.nodes, plan.namespace), finished)
    return 0
