"""`tofgesture params`, which prints a parameter file, and `doctor`'s updates to such a file."""

import argparse
import dataclasses
import itertools
import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.files import dump_yaml, load_yaml, replace_atomically
from tofgesture_ros.core.node_settings import NODE_SETTINGS, GeometrySettings
from tofgesture_ros.core.parameters import Parameters, read_parameter_file, validate_parameters
from tofgesture_ros.core.settings import Settings, describe_constraints, to_ros_parameter_value

_INTRODUCTION = """\
# Every parameter at its default. Copy this file, keep what you change, and pass params:=FILE.
# An empty list is written "", because ROS cannot load []."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The verb has no arguments."""


def run(arguments: argparse.Namespace) -> int:
    """Print the parameter file."""
    lines = [_INTRODUCTION, *_format_section("/**", [GeometrySettings])]
    for node in NODE_SETTINGS:
        settings_classes = [
            settings_class
            for settings_class in NODE_SETTINGS[node]
            if settings_class is not GeometrySettings
        ]
        lines += _format_section(f"/**/{node}", settings_classes)
    print(*lines, sep="\n")
    return 0


def _format_section(key: str, settings_classes: Iterable[type[Settings]]) -> Iterator[str]:
    yield from ("", f"{key}:", "  ros__parameters:")
    for settings_class in settings_classes:
        defaults = settings_class()
        for field in dataclasses.fields(settings_class):
            limits = f" ({text})" if (text := describe_constraints(field)) else ""
            comment = field.metadata["description"] + limits
            for line in textwrap.wrap(comment, 94, break_on_hyphens=False):
                yield f"    # {line}"
            value = to_ros_parameter_value(getattr(defaults, field.name))
            yield f"    {field.name}: {json.dumps(value)}"


def read_driver_parameters(path: Path, namespace: str) -> Parameters:
    """Return the driver's parameters in `path`, if it exists. Raises `UserError`."""
    return read_parameter_file(path, namespace)["driver"] if path.exists() else {}


def update_driver_parameters(path: Path, namespace: str, values: Parameters) -> Path | None:
    """Write `values`, and return the path of the backup, if any. Raises `UserError`."""
    path = path.resolve()
    try:
        tree = load_yaml(path) if path.exists() else {}
        ros_values = {name: to_ros_parameter_value(value) for name, value in values.items()}
        tree = _merge_values(tree, namespace, ros_values)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(dump_yaml(tree), encoding="utf-8")
            read_back = read_driver_parameters(temporary_path, namespace)
            written = validate_parameters("driver", read_back)
            if stale := [name for name in values if written[name] != values[name]]:
                raise UserError(f"another section of {path} overrides {stale[0]}; remove it there")
            backup = _create_backup(path, temporary_path) if path.exists() else None
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; choose --params") from error
    return backup


def _merge_values(tree: dict[str, Any], namespace: str, values: Parameters) -> dict[str, Any]:
    """Later sections win, so one for every namespace goes first and one ring's own goes last."""
    if namespace == "/":
        key = next((key for key in ("/driver", "driver") if key in tree), "/**/driver")
        tree = tree if key in tree else {key: {}, **tree}
    else:
        key = f"{namespace}/driver"
        tree[key] = tree.pop(key, {})
    section = tree[key] or {}
    tree[key] = {**section, "ros__parameters": {**(section.get("ros__parameters") or {}), **values}}
    return tree


def _create_backup(path: Path, temporary_path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    backup = next(name for name in names if not name.exists())
    shutil.copy2(path, backup)
    shutil.copymode(path, temporary_path)
    return backup
