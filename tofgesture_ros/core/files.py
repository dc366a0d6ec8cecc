"""File input and output: atomic replacement, and YAML without YAML 1.1's implicit types.

Every scalar but null stays text, and `Settings` converts it to the type of its field. So `020` is
not octal, `1:30` is not 90, `off` is not false, and `2027-01-08` is not a date.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tofgesture_ros.core.errors import UserError

_MAX_FILE_BYTES = 2**20
_MAX_EXPANDED_CHARACTERS = 2 * _MAX_FILE_BYTES
_MAX_DEPTH = 32


class _Scalar(str):
    """A scalar's text, with its tag and quoting so that `dump_yaml` preserves its meaning."""

    node: yaml.ScalarNode


class _Loader(yaml.SafeLoader):
    """Rejects duplicate keys, deep nesting and unbounded alias expansion before construction."""

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = 0
        self._expanded_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ValueError(f"line {self.line + 1} is nested over {_MAX_DEPTH} levels deep")
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._expanded_sizes[node] = self._measure_node(node)
        elif node not in self._expanded_sizes:
            raise ValueError(f"the anchor on line {node.start_mark.line + 1} contains its alias")
        return node

    def _measure_node(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [child for pair in node.value for child in pair]
        size = 1 + sum(self._expanded_sizes[child] for child in children)
        if size > _MAX_EXPANDED_CHARACTERS:
            raise ValueError("its aliases expand to over 2 MB; write the values without aliases")
        return size


class _Dumper(yaml.SafeDumper):
    """Writes no aliases, which the ROS parameter parser rejects."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _check_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"the key on line {line} is a list or mapping; use a name")
        if key.value in seen:
            raise ValueError(f"line {line} repeats {key.value[:60]}; merge the two")
        seen.add(key.value)


def _construct_scalar(loader: _Loader, node: Any) -> _Scalar:
    scalar = _Scalar(loader.construct_scalar(node))
    scalar.node = node
    return scalar


for _tag in ("str", "bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct_scalar)
_Dumper.add_representer(
    _Scalar,
    lambda dumper, scalar: dumper.represent_scalar(scalar.node.tag, str(scalar), scalar.node.style),
)


def parse_yaml(text: bytes | str, origin: str) -> Any:
    """Return the single document in `text`. Raises `UserError`, whose message names `origin`."""
    try:
        documents = [tree for tree in yaml.load_all(text, _Loader) if tree is not None]
    except yaml.reader.ReaderError as error:
        raise UserError(f"{origin} is not valid YAML: {error.reason}; save it as UTF-8") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error
    if len(documents) > 1:
        raise UserError(f"{origin} has {len(documents)} YAML documents; remove the --- separators")
    return documents[0] if documents else None


def load_yaml(path: Path) -> Any:
    """Return the file's parsed content. Raises `UserError`."""
    try:
        with path.expanduser().open("rb") as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
    except (OSError, RuntimeError) as error:  # RuntimeError: ~name of an unknown user
        cause = getattr(error, "strerror", error)
        raise UserError(f"cannot read {path}: {cause}; check the path") from error
    if len(content) > _MAX_FILE_BYTES:
        raise UserError(f"{path} is over the 1 MB limit for YAML files; check the path")
    return parse_yaml(content, str(path))


def dump_yaml(tree: Any) -> str:
    """Serialize `tree`. Scalars from `load_yaml` keep their text and quoting."""
    return yaml.dump(
        tree, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block raises nothing.

    Readers see the old content or the new, even if the process is killed. Raises `OSError`.
    """
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
