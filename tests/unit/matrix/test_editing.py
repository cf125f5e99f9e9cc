"""An edit changes one value, and leaves every other character where it was."""

import pytest

from orchestrator.matrix import editing

PIP = ("images", "a", "pip")
APPENDED = {
    "brackets": ("pip: [six]  # why\n", "pip: [six, numpy<2]  # why\n"),
    "empty brackets": ("pip: []\n", "pip: [numpy<2]\n"),
    "a trailing comma": ("pip: [\n      six,\n    ]\n", "pip: [\n      six, numpy<2,\n    ]\n"),
    "lines": ("pip:\n    - six  # why\n\n  # next\n", "pip:\n    - six  # why\n    - numpy<2\n\n  # next\n"),
    "no last newline": ("pip:\n      - six", "pip:\n      - six\n      - numpy<2"),
    "one value": ("pip: six\n", "pip: [six, numpy<2]\n"),
    "no value": ("pip:\n", "pip: [numpy<2]\n"),
    "no key": ("apt: [git]\n  b: {}\n", "apt: [git]\n    pip: [numpy<2]\n  b: {}\n"),
    "after a script": ("run:\n    - |\n      a\n\n", "run:\n    - |\n      a\n    pip: [numpy<2]\n\n"),
    "a mapping in braces": ("{apt: [git]}\n", "{apt: [git], pip: [numpy<2]}\n"),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("before", "after"), APPENDED.values(), ids=APPENDED)
def test_append(before, after, newline):
    if "\n" not in before:
        newline = "\n"
    before, after = (f"# é\nimages:\n  a:\n    {text}".replace("\n", newline) for text in (before, after))
    assert editing.append(before, PIP, ["numpy<2"]) == after


def test_a_value_is_replaced_or_added_with_the_keys_above_it():
    python = ("images", "a", "matrix", "python")
    text = "images:\n  a:\n    matrix:\n      python: '3.13'  # new\n"
    assert editing.set_value(text, python, "3.11") == text.replace("'3.13'", "3.11")
    text = "images:\n  a:\n    pip: [six]\n"
    assert editing.set_value(text, python, "3.11") == text + "    matrix: {python: 3.11}\n"


def test_a_value_with_a_comma_is_quoted():
    assert editing.append("pip: [a]", ["pip"], ["b>=1,<2"]) == 'pip: [a, "b>=1,<2"]'


@pytest.mark.parametrize("image", ["a", "b"])
@pytest.mark.parametrize(
    "images",
    ["a: {pip: &p [six]}, b: {pip: *p}", "a: &p {pip: [six]}, b: *p", "a: &p {pip: [six]}, b: {<<: [*p]}"],
)
def test_a_list_that_two_images_share_is_not_edited(images, image):
    with pytest.raises(editing.CannotEdit):
        editing.append(f"images: {{{images}}}", ("images", image, "pip"), ["idna"])
