"""Every command's help describes each option in a sentence, and has an example that parses."""

import re
import shlex

import pytest
import typer.main
from typer.testing import CliRunner

from orchestrator.cli.main import application

APPLICATION = application()
COMMANDS = typer.main.get_command(APPLICATION).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_and_each_option_are_described(name):
    command = COMMANDS[name]
    texts = {name: command.help, **{parameter.name: parameter.help for parameter in command.params}}
    assert [key for key, text in texts.items() if not re.fullmatch(r"[A-Z]\S* .+ .+\.", text or "")] == []
    # Typer renames an option whose metavar is its own name in capitals.
    options = [each.opts[0] for each in command.params if each.param_type_name == "option"]
    assert [option for option in options if not option.islower()] == []


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=str)
def test_the_help_shows_no_python_types(words):
    shown = CliRunner().invoke(APPLICATION, [*words, "--help"])
    assert shown.exit_code == 0
    assert re.findall(r"<[a-z][^>\n]*>", shown.output) == []
    assert not words or f"Example: orch {words[0]}" in shown.output


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_parse(name):
    examples = re.findall(r"^Example: (.*)", COMMANDS[name].epilog, re.M)
    assert examples
    for example in examples:
        program, command, *words = shlex.split(re.split(" -- | > ", example)[0])
        assert (program, command) == ("orch", name)
        COMMANDS[name].make_context(name, words)
