"""Edits the text of a matrix file in place, so that its comments and layout stay as they are."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import yaml

_PLAIN = re.compile(r"[A-Za-z0-9/][\w./<>=!~+-]*", re.ASCII)  # needs no quotes, also between brackets

Value = str | list[str]


class CannotEdit(Exception):
    """The value is shared through an anchor, or is not of the expected kind."""


def set_value(text: str, path: Sequence[str], value: str) -> str:
    """Set the single value at a path of keys."""
    return _Document(text).edit(path, value)


def append(text: str, path: Sequence[str], items: Sequence[str]) -> str:
    """Add items to the list at a path of keys."""
    return _Document(text).edit(path, list(items))


def _scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def _flow(path: Sequence[str], value: Value) -> str:
    """Write a value on one line, inside a mapping for each key of `path`."""
    if path:
        return f"{{{_scalar(path[0])}: {_flow(path[1:], value)}}}"
    return _scalar(value) if isinstance(value, str) else f"[{', '.join(map(_scalar, value))}]"


class _Document:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._aliased = {event.anchor for event in yaml.parse(text) if isinstance(event, yaml.AliasEvent)}

    def edit(self, path: Sequence[str], value: Value) -> str:
        node = yaml.compose(self._text, yaml.BaseLoader)
        if node is None:
            raise CannotEdit
        for depth, name in enumerate(path):
            if _is_empty(node):
                return self._replace(node, _flow(path[depth:], value))
            if not isinstance(node, yaml.MappingNode):
                raise CannotEdit
            child = next((child for key, child in node.value if key.value == name), None)
            if child is None and _merges(node, name):
                raise CannotEdit
            if child is None:
                return self._add_entry(node, f"{_scalar(name)}: {_flow(path[depth + 1 :], value)}")
            if self._is_shared(child):
                raise CannotEdit
            node = child
        if _is_empty(node) or (isinstance(value, str) and isinstance(node, yaml.ScalarNode)):
            return self._replace(node, _flow((), value))
        if isinstance(value, list) and isinstance(node, yaml.ScalarNode):
            return self._replace(node, _flow((), [node.value, *value]))
        if isinstance(value, list) and isinstance(node, yaml.SequenceNode):
            return self._add_items(node, value)
        raise CannotEdit

    def _is_shared(self, node: yaml.Node) -> bool:
        anchor = re.match(r"&(\S+)", self._text[node.start_mark.index : node.end_mark.index])
        return bool(anchor and anchor[1] in self._aliased)

    def _replace(self, node: yaml.Node, written: str) -> str:
        start, end = node.start_mark.index, node.end_mark.index
        return f"{self._text[:start]}{' ' if start == end else ''}{written}{self._text[end:]}"

    def _add_entry(self, mapping: yaml.MappingNode, entry: str) -> str:
        if mapping.flow_style:
            return self._insert_in_brackets(mapping, entry)
        return self._insert_lines(mapping, [" " * mapping.value[0][0].start_mark.column + entry])

    def _add_items(self, sequence: yaml.SequenceNode, items: Sequence[str]) -> str:
        if sequence.flow_style:
            return self._insert_in_brackets(sequence, ", ".join(map(_scalar, items)))
        first = sequence.value[0].start_mark
        dash = re.match(r" *- *", self._text[first.index - first.column : first.index])
        if not dash:
            raise CannotEdit
        return self._insert_lines(sequence, [dash[0] + _scalar(item) for item in items])

    def _insert_in_brackets(self, node: yaml.CollectionNode, written: str) -> str:
        if not node.value:
            at = node.end_mark.index - 1
            return f"{self._text[:at]}{written}{self._text[at:]}"
        at = self._end_of_last(node)
        return f"{self._text[:at]}, {written}{self._text[at:]}"

    def _insert_lines(self, node: yaml.CollectionNode, lines: Sequence[str]) -> str:
        """Insert lines after the block's last line, which may end with a comment."""
        end = len(self._text[: self._end_of_last(node)].rstrip())
        at = end + len(re.split(r"[\r\n]", self._text[end:], maxsplit=1)[0])
        return self._text[:at] + "".join(self._newline + line for line in lines) + self._text[at:]

    def _end_of_last(self, node: yaml.CollectionNode) -> int:
        """Return where a collection's last value ends. A block's own end lies beyond trailing comments."""
        last = node.value[-1]
        key, value = last if isinstance(node, yaml.MappingNode) else (node, last)
        if value.start_mark.index < key.start_mark.index:  # An alias has the position of its anchor.
            alias = re.compile(r"\*[^\s,\]}]+").search(self._text, key.start_mark.index)
            if not alias or key is node:
                raise CannotEdit
            return alias.end()
        if isinstance(value, yaml.CollectionNode) and not value.flow_style:
            return self._end_of_last(value)
        return int(value.end_mark.index)


def _merges(node: yaml.Node, name: str) -> bool:
    """Return whether a mapping has a key, perhaps through `<<`. `node` may be a list of merged mappings."""
    if isinstance(node, yaml.SequenceNode):
        return any(_merges(item, name) for item in node.value)
    return any(key.value == name or (key.value == "<<" and _merges(value, name)) for key, value in node.value)


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")
