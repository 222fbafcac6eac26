"""What the command line says of itself. Some releases of typer and click do not work together here."""

import re

import pytest

from support.commands import printed, refusal


def test_every_command_has_help():
    listing = printed("--help").partition("Commands:")[2]
    names = re.findall(r"^  ([\w-]+)  ", listing, re.MULTILINE)
    assert {"list", "run", "compare", "new-plugin"} <= set(names)
    for name in names:
        assert printed(name, "--help").startswith(f"Usage: opreg {name} ")


@pytest.mark.parametrize("name", ["show", "infer", "graph", "run", "compare", "new-plugin"])
def test_a_missing_argument_is_named(name):
    assert "Missing argument" in refusal(name)
