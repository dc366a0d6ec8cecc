"""Reads ROS parameter files, assigns their values to nodes and validates them."""

import fnmatch
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.files import load_yaml
from tofgesture_ros.core.node_settings import NODE_SETTINGS, GeometrySettings, RosSettings
from tofgesture_ros.core.settings import Settings, check_names, find_near_miss

_GEOMETRY_NODES = [node for node, kinds in NODE_SETTINGS.items() if GeometrySettings in kinds]
_LIMITED_NODES = ("arbiter", "recognizer", "camera", "driver", "controller")
_GENERIC_NAMES = frozenset(
    {"actions", "baud", "crop", "format", "fps", "frame_id", "model", "port", "sensors", "source"}
)
"""Other packages use these and similar names, so their near misses are not treated as typos."""
_PARAMETERS_KEY = "ros__parameters"
_MAX_KEY_DEPTH = 16

Parameters = dict[str, Any]
NodeParameters = Mapping[str, Mapping[str, Any]]
_ALL_SETTINGS: dict[str, tuple[type[Settings], ...]] = {
    node: (*kinds, RosSettings) for node, kinds in NODE_SETTINGS.items()
}


class Section(NamedTuple):
    """One `ros__parameters` block."""

    origin: str
    """The file or option that it came from, for error messages."""
    key: str
    """The full node key, such as `/left/driver` or `/**`."""
    values: dict[str, Any]

    @property
    def node_name(self) -> str:
        """The key's last component, which may be a wildcard."""
        return self.key.rpartition("/")[2]

    @property
    def is_shared(self) -> bool:
        """Whether it addresses nodes of any name, including those of other packages."""
        return self.node_name in ("*", "**")

    @property
    def namespace(self) -> str:
        """The key's namespace without wildcards; empty if it applies in every namespace."""
        return "".join(f"/{part}" for part in self.key.split("/")[1:-1] if part.strip("*"))

    def matches_namespace(self, namespace: str) -> bool:
        """Whether it applies to nodes in `namespace`."""
        pattern = self.key.split("/")[1 : None if self.node_name == "**" else -1]
        return not self.namespace or _match_components(
            pattern, namespace.rstrip("/").split("/")[1:]
        )


def get_parameter_names(node: str) -> list[str]:
    """Return the name of every parameter of `node`."""
    return [name for kind in _ALL_SETTINGS[node] for name in kind.get_field_names()]


def build_settings(node: str, values: Mapping[str, Any]) -> list[Settings]:
    """Return an instance of each settings class of `node`. Raises `UserError`."""
    check_names(values, get_parameter_names(node), f"{node} parameter")
    return [kind.from_parameters(values) for kind in _ALL_SETTINGS[node]]


def validate_parameters(node: str, values: Mapping[str, Any]) -> Parameters:
    """Return `values` converted to the types of their fields. Raises `UserError`."""
    fields = {k: v for settings in build_settings(node, values) for k, v in vars(settings).items()}
    return {name: fields[name] for name in values}


def share_geometry(parameters: NodeParameters) -> dict[str, Parameters]:
    """Return every node's parameters, with the geometry shared as it is in a parameter file."""
    check_names(parameters, list(NODE_SETTINGS), "node")
    sections = [Section("parameters", f"/{node}", dict(parameters[node])) for node in parameters]
    return resolve_sections(sections, None)


def read_sections(path: str | Path) -> list[Section]:
    """Return the file's sections in order. Raises `UserError`."""
    sections = list(_find_sections(load_yaml(Path(path)), "", str(path)))
    if not sections:
        raise UserError(f"{path} has no ros__parameters; start from a copy of config/params.yaml")
    return sections


def read_parameter_file(path: str | Path, namespace: str | None = None) -> dict[str, Parameters]:
    """Return each node's unconverted values from a ROS parameter file. Raises `UserError`.

    If `namespace` is None, as for a recording, the file may configure one namespace at most.
    """
    sections = read_sections(path)
    if namespace is not None:
        return resolve_sections(sections, [namespace])
    sections = [section for section in sections if not _is_foreign_section(section)]
    if len(namespaces := {section.namespace for section in sections} - {""}) > 1:
        raise UserError(
            f"{path} is for {' and '.join(sorted(namespaces))}; give a file for just one"
        )
    return resolve_sections(sections, None)


def resolve_sections(
    sections: Iterable[Section],
    namespaces: Sequence[str] | None,
    nodes: Collection[str] = tuple(NODE_SETTINGS),
) -> dict[str, Parameters]:
    """Return one file's values for `nodes` in `namespaces` (None: any). Raises `UserError`.

    A key with no namespace applies in every namespace, so that one file serves sim, replay and
    the robot. A key with one applies only there, and overrides the general keys.
    """
    resolved: dict[str, Parameters] = {node: {} for node in nodes}
    geometry: dict[tuple[str, str], tuple[str, Any]] = {}
    for section in sorted(sections, key=lambda s: (len(s.namespace), not s.is_shared)):
        if namespaces is not None and not any(map(section.matches_namespace, namespaces)):
            continue
        node = section.node_name
        if section.is_shared:
            names = set(_flatten_names(section.values))
            check_shared_names(names, nodes, f"{section.key} of {section.origin}")
            for target, values in resolved.items():
                values |= _select_values(section, get_parameter_names(target))
        elif node in nodes:
            # `ros2 param dump` lists qos_overrides, which rclpy declares for its own topics.
            names = {name for name in section.values if name.split(".")[0] != "qos_overrides"}
            # Other unknown names fail validation if the node starts. If it does not, they may
            # belong to another package's camera or controller.
            known = get_parameter_names(node)
            check_names((n for n in names if find_near_miss(n, known)), known, f"{node} parameter")
            resolved[node] |= _select_values(section, names)
            _copy_geometry(section, resolved, geometry)
        elif node not in NODE_SETTINGS:
            _check_foreign_section(section)
    return resolved


def check_shared_names(names: Iterable[str], nodes: Collection[str], origin: str) -> None:
    """Where other packages' names are legal too, raise `UserError` only for a misspelt limit."""
    limits = _get_limit_names(nodes)
    for name in names:
        prefix, _, suffix = name.partition(".")
        unprefixed = suffix if suffix and prefix in (*NODE_SETTINGS, "tofgesture") else name
        if name not in limits and (limit := find_near_miss(unprefixed, limits)):
            if any(name in get_parameter_names(node) for node in NODE_SETTINGS):
                continue
            raise UserError(
                f"unknown parameter {name!r} in {origin}; did you mean {limit}? "
                "If it belongs to another node, move it to that node's section"
            )


def check_skipped_limits(
    sections: Sequence[Section], namespaces: Sequence[str], values: Mapping[str, Parameters]
) -> None:
    """Raise `UserError` for a limit that is set only for another namespace, such as a misspelt one.

    Sections that also configure one of `namespaces` by name describe several graphs, and pass.
    `values` are those of the nodes that start.
    """
    skipped = find_skipped_sections(sections, namespaces, values)
    if any(s.namespace and _is_own_section(s) and s not in skipped for s in sections):
        return
    applied = {name for node_values in values.values() for name in node_values}
    for section in skipped:
        if names := [name for name in _find_limits(section, values) if name not in applied]:
            raise UserError(
                f"{section.origin} sets {names[0]} for {section.key}, but the namespace is "
                f"{namespaces[0]}; correct the namespace, or set {names[0]} for this one too"
            )


def find_skipped_sections(
    sections: Iterable[Section], namespaces: Sequence[str], nodes: Collection[str]
) -> list[Section]:
    """Return the sections that configure this package's nodes in other namespaces."""
    return [
        section
        for section in sections
        if not any(map(section.matches_namespace, namespaces))
        and (_is_own_section(section) or _find_limits(section, nodes))
    ]


def find_unused_names(sections: Iterable[Section]) -> list[str]:
    """Return the names under a wildcard key that no node of this package takes."""
    names = dict.fromkeys(name for each in sections if each.is_shared for name in each.values)
    known = {name for node in NODE_SETTINGS for name in get_parameter_names(node)} if names else ()
    return [name for name in names if name not in known]


def has_limits(sections: Iterable[Section]) -> bool:
    """Whether any section sets a limit of one of this package's nodes."""
    return any(_find_limits(section, NODE_SETTINGS) for section in sections)


def _match_components(pattern: Sequence[str], components: Sequence[str]) -> bool:
    if not pattern:
        return not components
    if pattern[0] == "**":
        starts = range(len(components) + 1)
        return any(_match_components(pattern[1:], components[start:]) for start in starts)
    return (
        bool(components)
        and fnmatch.fnmatchcase(components[0], pattern[0])
        and _match_components(pattern[1:], components[1:])
    )


def _find_sections(tree: Any, key: str, origin: str) -> Iterator[Section]:
    if not isinstance(tree, dict):
        return
    if key.count("/") > _MAX_KEY_DEPTH:
        raise UserError(f"{origin}: the node key {key[:60]} has over {_MAX_KEY_DEPTH} components")
    for name, branch in tree.items():
        if name == _PARAMETERS_KEY and key and isinstance(branch, dict | None):
            yield Section(origin, key, {str(name): value for name, value in (branch or {}).items()})
        elif name == _PARAMETERS_KEY:
            raise UserError(
                f"{origin}: indent ros__parameters under a node's name, "
                "and the parameters under it as name: value"
            )
        elif isinstance(branch, dict | None):
            yield from _find_sections(branch, f"{key}/{str(name).strip('/')}", origin)
        else:
            raise UserError(
                f"{origin}: indent {name} under its node's line that says ros__parameters:"
            )


def _flatten_names(values: Parameters) -> Iterator[str]:
    for name, value in values.items():
        yield name
        if isinstance(value, dict):
            yield from (f"{name}.{key}" for key in value)


def _is_foreign_section(section: Section) -> bool:
    """Whether `section` is for another package's node, even one with a name in the registry."""
    node = section.node_name
    if section.namespace:
        return not (node == "arbiter" or _is_own_section(section) or has_limits([section]))
    return node in ("camera", "controller", "driver") and not any(
        find_near_miss(name, get_parameter_names(node)) for name in section.values
    )


def _select_values(section: Section, names: Collection[str]) -> Parameters:
    return {name: value for name, value in section.values.items() if name in names}


def _get_limit_names(nodes: Collection[str]) -> list[str]:
    """The parameters of `nodes` that affect a live robot and are specific to this package."""
    kinds = [kind for node in _LIMITED_NODES if node in nodes for kind in NODE_SETTINGS[node]]
    return [name for kind in kinds for name in kind.get_field_names() if name not in _GENERIC_NAMES]


def _find_limits(section: Section, nodes: Collection[str]) -> list[str]:
    """The section's names that are, or misspell, a limit of one of `nodes` that it addresses."""
    limits = _get_limit_names(nodes if section.is_shared else {section.node_name} & set(nodes))
    return [name for name in section.values if find_near_miss(name, limits)]


def _is_own_section(section: Section, node: str | None = None) -> bool:
    """Whether it sets only parameters of `node`, by default the node that its key names.

    Another package's node may have the same name, as RealSense's /camera/camera does.
    """
    node = node or section.node_name
    names = {name.split(".")[0] for name in section.values} - {
        "qos_overrides",
        *RosSettings.get_field_names(),
    }
    return node in NODE_SETTINGS and bool(names) and names <= set(get_parameter_names(node))


def _check_foreign_section(section: Section) -> None:
    """Raise `UserError` if the key resembles a node of this package and sets its parameters."""
    name = section.node_name.casefold()
    similar = find_near_miss(name, NODE_SETTINGS)
    has_known_stem = any(stem in name for stem in ("gesture", "arbit", "recogni"))
    for node in [similar] if similar else _LIMITED_NODES * has_known_stem:
        if _is_own_section(section, node) or _find_limits(section._replace(key=f"/{node}"), [node]):
            raise UserError(
                f"unknown node {section.node_name!r} in {section.origin}; did you mean {node}?"
            )


def _copy_geometry(
    section: Section,
    resolved: dict[str, Parameters],
    seen: dict[tuple[str, str], tuple[str, Any]],
) -> None:
    """Copy the geometry to every ring node: the driver's `tof/info` overrides the recogniser's."""
    if section.node_name not in _GEOMETRY_NODES:
        return
    for name, value in _select_values(section, GeometrySettings.get_field_names()).items():
        node, earlier = seen.get((section.namespace, name), (section.node_name, value))
        if node != section.node_name and earlier != value:
            raise UserError(
                f"{section.origin} sets {name} differently for {node} and {section.node_name}; "
                "set it only for driver"
            )
        seen[section.namespace, name] = section.node_name, value
        for target in resolved.keys() & _GEOMETRY_NODES:
            resolved[target][name] = value
