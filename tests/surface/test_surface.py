"""What a release has offered stays, and nothing becomes public by accident."""

import argparse
import mmap
import re

import pytest

from tests.surface import pins, today

BROKEN = """\
A program that is written against a release must keep working in every later one
(docs/compatibility.md), and this is gone or has changed:

{}

Bring it back, and add the new way beside it. Only if no release had it, or all that it allowed
still works: python -m tests.surface --drop {}"""
NEW = """\
This is new, and once it is released it must work for good (docs/compatibility.md):

{}

If that is meant: python -m tests.surface {}"""


with_lmdb = pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="its LMDB files have pages of 4 KiB")
_MARKS = {"outputs": [with_lmdb, pytest.mark.sqlite]}


@pytest.mark.parametrize("name", [pytest.param(n, marks=_MARKS.get(n, ())) for n in today.PARTS])
def test_it_is_as_pinned(name):
    found, pinned = today.PARTS[name](), pins.read(name)
    for text, lines in (BROKEN, pins.lacking(pinned, found)), (NEW, pins.lacking(found, pinned)):
        if lines:
            pytest.fail(text.format("\n".join(f"    {line}" for line in lines), name), False)


def test_each_format_for_programs_has_pinned_output():
    pinned = {line: facts for line, facts in pins.read("outputs").items() if facts[1:]}
    lacking = [
        f"{command} --format {form}"
        for command, flags in today.commands().items()
        for form in ("csv", "json")
        if f"--format={form}" in flags
        and not any(re.fullmatch(rf"{command}\b.* --format {form}", line) for line in pinned)
    ]
    assert not lacking, "add these to tests/surface/outputs.py"


def of_flags(**options):
    parser = argparse.ArgumentParser()
    for name, more in options.items():
        parser.add_argument(f"--{name}", **more)
    return today.command("c", parser)["c"]


def of_object(is_taken, *required, **types):
    properties, subjects = {name: {"type": one} for name, one in types.items()}, {}
    today.shape("o", {"properties": properties, "required": required}, subjects, is_taken)
    return subjects["o"]


@pytest.mark.parametrize(
    ("before", "kept", "broken"),
    [
        [
            today.arguments(lambda a, b=1: 0),
            today.arguments(lambda a, b=1, c=2, *, d=3: 0),
            map(today.arguments, (lambda a, c=2, b=1: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0)),
        ],
        [
            of_flags(a={"choices": "xy"}),
            of_flags(a={"choices": "xyz"}, b={}),
            (of_flags(a={"choices": "x"}), of_flags(a={"choices": "xy"}, b={"required": True})),
        ],
        [
            of_object(True, a="string"),
            of_object(True, a="string", b="integer"),
            (of_object(True, "b", a="string", b="integer"), of_object(True, a="integer")),
        ],
        [
            of_object(False, "a", a="string"),
            of_object(False, "a", "b", a="string", b="integer"),
            (of_object(False, a="string"), of_object(False, "a", a=["string", "null"])),
        ],
    ],
    ids=["arguments", "flags", "bodies", "answers"],
)
def test_additions_are_told_from_what_breaks_a_caller(before, kept, broken):
    assert not pins.lacking({"it": before}, {"it": kept})
    assert all(pins.lacking({"it": before}, {"it": one}) for one in broken)
    assert pins.lacking({"it": before}, {}) == ["it"]
