import argparse

import pytest

from fastcol.cli import values
from fastcol.cli.options import parse_options
from fastcol.errors import BadInput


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
