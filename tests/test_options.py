import argparse
from collections import defaultdict

import pytest

from fastcol.cli import values
from fastcol.cli.main import COMMANDS, main
from fastcol.cli.options import parse_options
from fastcol.errors import BadInput
from tests.deploy.commands import parsed, parser_of


@pytest.fixture
def parse(tmp_path):
    def parse(words, config="", **environ):
        parser = argparse.ArgumentParser()
        target = parser.add_mutually_exclusive_group()
        target.add_argument("--data")
        target.add_argument("--url")
        parser.add_argument("--from", dest="start")
        parser.add_argument("--server", type=values.address)
        parser.add_argument("--label", type=values.label, action="append")
        parser.add_argument("--quiet", action="store_true")
        (tmp_path / "c.toml").write_text(config)
        environ["FASTCOL_CONFIG"] = str(tmp_path / "c.toml")
        return parse_options(parser, "agent", words, environ)

    return parse


def test_flags_then_variables_then_the_commands_table_then_the_top(parse):
    config = 'url = "top"\n[agent]\nurl = "table"\n[server]\ndata = "other"'
    assert parse(["--url", "flag"], config, FASTCOL_URL="variable").url == "flag"
    assert parse([], config, FASTCOL_URL="variable").url == "variable"
    assert parse([], config).url == "table"
    assert parse([], 'url = "top"').url == "top"


def test_a_flag_overrides_its_rivals_variable(parse):
    args = parse(["--data", "here"], FASTCOL_URL="there")
    assert (args.data, args.url) == ("here", None)


def test_relative_times_are_values_and_not_flags(parse):
    assert parse(["--from", "-90d"]).start == "-90d"


def test_lists_and_switches(parse):
    args = parse([], "[agent]\nquiet = true\nlabel = { a = '1', b = 'x,y' }")
    assert (args.quiet, args.label) == (True, [("a", "1"), ("b", "x,y")])
    assert parse([], FASTCOL_LABEL="a=1,b=2").label == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize(
    ("config", "environ", "message"),
    [
        ("[agent]\nsever = 'x'", {}, r"\[agent\] has no option 'sever'"),
        ("url = ", {}, "cannot read the config file .*c.toml"),
        ("", {"FASTCOL_SERVER": "nowhere"}, "FASTCOL_SERVER: 'nowhere' is not HOST:PORT"),
        ("", {"FASTCOL_QUIET": "maybe"}, "must be true or false"),
    ],
)
def test_a_wrong_setting_names_where_it_came_from(parse, config, environ, message):
    with pytest.raises(BadInput, match=message):
        parse([], config, **environ)


def test_only_shared_keys_stand_above_the_tables(parse):
    """A misspelt `private` must not pass unseen, nor the agent's `host` reach `import`."""
    with pytest.raises(BadInput, match="'privat' belongs under a command's table"):
        parse([], "privat = true")


@pytest.fixture(scope="module")
def options():
    return [(name, action) for name in COMMANDS for action in parser_of(name)._actions]


def test_every_option_has_help(options):
    assert [(name, action.dest) for name, action in options if not action.help] == []


def test_a_flag_takes_the_same_form_in_every_command(options):
    """One FASTCOL_* variable sets it for them all."""
    forms = defaultdict(set)
    for _, action in options:
        if action.option_strings and not action.choices:
            form = action.metavar or action.dest.upper()
            forms[action.option_strings[-1]].add((action.nargs, form.removesuffix(",...")))
    # A training step is not a query's.
    assert {flag for flag, found in forms.items() if len(found) > 1} == {"--step"}


def test_every_duration_needs_its_unit(options):
    durations = [action for _, action in options if action.metavar == "DURATION"]
    assert len(durations) > 20
    for action in durations:
        action.type("1m")
        with pytest.raises(argparse.ArgumentTypeError, match="'30' is not a duration"):
            action.type("30")
    seconds = values.seconds_between("100ms", "1h")
    assert [seconds(text) for text in ("250ms", "5s", "1m30s")] == [0.25, 5, 90]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("server --keep-cold 365", "fastcol server: --keep-cold: '365' is not a duration"),
        ("agent --sever x", "fastcol agent: unrecognized arguments: --sever x"),
        ("serve", "fastcol: there is no command 'serve'"),
    ],
)
def test_a_wrong_command_line_gets_one_line_and_status_2(capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(message)


def test_the_agents_token_is_not_a_readers(tmp_path):
    (config := tmp_path / "c.toml").write_text("[agent]\ntoken-file = 'node'\nca-file = 'ca'")
    doctor = parsed("doctor", "--site", "--config", config)
    assert (doctor.token_file, doctor.ca_file) == (None, "ca")
    assert parsed("agent", "--config", config).token_file == "node"
    assert parsed("agent", "--config", config, environ={"FASTCOL_TOKEN": "t"}).token_file is None
