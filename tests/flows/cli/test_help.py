import shlex

import pytest
import typer

from featflows.cli import app, main
from featflows.cli.application import JOBS, command_name, example

COMMANDS = [command for commands in JOBS.values() for command in commands]


def help_of(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([*arguments, "--help"])
    assert ended.value.code == 0
    return capsys.readouterr().out


def test_help_lists_each_command_once_under_its_job(capsys):
    paragraphs = {text.partition(":\n")[0]: text for text in help_of(capsys).split("\n\n")}
    for job, commands in JOBS.items():
        listed = [line.split()[0] for line in paragraphs[job].splitlines()[1:] if line[2] != " "]
        assert listed == list(map(command_name, commands))
        assert "..." not in paragraphs[job]
    assert sorted(typer.main.get_command(app).commands) == sorted(map(command_name, COMMANDS))


def test_each_commands_help_shows_an_example_that_parses(capsys):
    parsers = typer.main.get_command(app).commands
    for command in COMMANDS:
        _, name, *arguments = shlex.split(example(command).partition(" > ")[0])
        parsers[name].make_context(name, arguments)
        assert help_of(capsys, name).endswith(f"Example:\n    {example(command)}\n")
