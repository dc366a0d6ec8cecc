"""The parameters on the command line of a single node, as under `ros2 run`.

ROS parses them too, but it reads `020` as octal and `off` as false, and silently discards unknown
names and sections. Reading them again gives a single node the same rules as the launch file.
"""

import itertools
from collections.abc import Iterator, Sequence

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.files import parse_yaml
from tofgesture_ros.core.parameters import (
    Parameters,
    Section,
    check_skipped_limits,
    get_parameter_names,
    read_sections,
    resolve_sections,
    validate_parameters,
)
from tofgesture_ros.core.settings import find_near_miss

_FILE_OPTION = "--params-file"


def read_node_arguments(node: str, qualified_name: str, argv: Sequence[str]) -> Parameters:
    """Return the validated parameters of `node`. Later options take precedence.

    `qualified_name` is the node's name in the graph, after remapping.
    """
    namespace, _, name = qualified_name.rpartition("/")
    namespaces = [namespace or "/"]
    values: Parameters = {}
    all_sections = []
    for option, argument in _find_parameter_options(node, argv):
        if option == _FILE_OPTION:
            sections = _undo_node_remapping(read_sections(argument), node, name)
        else:
            target, _, text = argument.partition(":=")
            prefix, _, parameter = target.rpartition(":")
            if prefix not in ("", name):
                raise UserError(f"{option} {argument} is for node {prefix}, but this is {name}")
            value = parse_yaml(text, f"{option} {target}")
            sections = [Section(option, f"/{node}", {parameter: value})]
        values |= resolve_sections(sections, namespaces, [node])[node]
        all_sections += sections
    check_skipped_limits(all_sections, namespaces, {node: values})
    return validate_parameters(node, values)


def _find_parameter_options(node: str, argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """rclpy has already rejected an option without its value."""
    in_ros_arguments = False
    for previous, token in itertools.pairwise(argv):
        if token in ("--ros-args", "--"):
            in_ros_arguments = token == "--ros-args"
        elif in_ros_arguments and previous in ("-p", "--param", _FILE_OPTION):
            yield previous, token
        elif previous == _FILE_OPTION or _is_parameter_assignment(token, node):
            raise UserError(
                f"ROS would ignore {token}; write --ros-args -p NAME:=VALUE "
                "or --ros-args --params-file FILE"
            )


def _is_parameter_assignment(token: str, node: str) -> bool:
    """Without `-p`, ROS takes `name:=value` for a topic remapping."""
    name, separator, _ = token.partition(":=")
    return bool(
        separator and find_near_miss(name, [*get_parameter_names(node), "params", "params_file"])
    )


def _undo_node_remapping(sections: list[Section], node: str, name: str) -> list[Section]:
    """Sections for the remapped `name`, if there are any, replace those for `node`."""
    if name == node or all(section.node_name != name for section in sections):
        return sections
    return [
        section._replace(key=section.key.removesuffix(name) + node)
        if section.node_name == name
        else section
        for section in sections
        if section.node_name != node
    ]
