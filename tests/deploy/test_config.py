import re
import tomllib

import pytest

from tests.deploy.commands import DEPLOY, parsed, parser_of

WHOLE = re.sub(r"^#(?=\S)", "", (DEPLOY / "fastcol.toml").read_text(), flags=re.M)


@pytest.mark.parametrize("command", ["server", "agent"])
def test_the_example_has_every_option_with_its_default(command, tmp_path):
    flags = {action.option_strings[-1] for action in parser_of(command)._actions}
    assert {f"--{key}" for key in tomllib.loads(WHOLE)[command]} == flags - {"--help"}

    (tmp_path / "whole.toml").write_text(WHOLE)
    (tmp_path / "empty.toml").touch()
    given, plain = (parsed(command, "--config", tmp_path / f"{n}.toml") for n in ("whole", "empty"))
    defaults = {name: value for name, value in vars(plain).items() if value and name != "config"}
    assert {name: vars(given)[name] for name in defaults} == defaults
