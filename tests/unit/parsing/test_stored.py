"""Stored files are checked against their schemas, and keep what a later release has added to them."""

import json

import msgspec
import pytest

from orchestrator.errors import InputError
from orchestrator.parsing import stored


class Run(msgspec.Struct):
    passed: bool


class Record(msgspec.Struct, omit_defaults=True):
    runs: tuple[Run, ...] = msgspec.field(name="proofs")
    labels: dict[str, str] = {}


LATER = b'{"format": 1, "new": 1, "proofs": [{"passed": true, "new": 2}], "labels": {"a": "b"}}'


def test_unknown_keys_are_ignored():
    assert stored.decode(LATER, Record, "file") == Record((Run(True),), {"a": "b"})


def test_unknown_keys_survive_a_change_and_removed_values_do_not():
    changed = Record((Run(False), Run(True)))
    assert json.loads(stored.encode(changed, replaces=LATER)) == {
        "format": 1,
        "new": 1,
        "proofs": [{"passed": False}, {"passed": True, "new": 2}],
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "file:1: this is not valid JSON"),
        (b'{\n"proofs": [}', "file:2: this is not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"proofs": "\xff"}', "not valid JSON"),
        (b"[]", "Expected `object`"),
        (b'{"proofs": [{"passed": "yes"}]}', r"proofs\[0\].passed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_damage_is_described(data, message):
    with pytest.raises(stored.Unreadable, match=message):
        stored.decode(data, Record, "file")


def test_a_later_format_is_not_taken_for_damage():
    with pytest.raises(InputError, match="newer orch") as raised:
        stored.decode(b'{"format": 2}', Record, "file")
    assert not isinstance(raised.value, stored.Unreadable)
