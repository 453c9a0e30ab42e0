"""Users' text stays text in a spreadsheet and in a terminal, and numbers stay numbers."""

import csv
import io
import json
import math
import random

import pytest

from fastcol.cli.main import main
from fastcol.wire.records import Batch, Job, Source
from fastcol_server.core.cli.output import print_csv, print_json, print_table
from fastcol_server.core.util.csv_text import csv_line
from tests.processes import Server
from tests.rig import T0, labels, samples

HOSTILE = "x\r=1+1 y;=1+1 \x1b[2J\x9b1m\u202e"
TAMED = r'''"x\r=1+1 y;'=1+1 \x1b[2J\x9b1m\u202e"'''


def texts():
    chance, parts = random.Random(3), [*'=+-@;,"\r\n\t 1xü\x1b\x00\x85\u2028\ud800😀', "\r\n"]
    return ["".join(chance.choices(parts, k=chance.randrange(7))) for _ in range(3000)]


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        (HOSTILE, TAMED),
        ("a;b", '"a;b"'),
        ('two\r\n"lines"', '"two\r\n""lines"""'),
        (" =1", "' =1"),
        ("-5", "'-5"),
        ("a-b=c\u00a0ü", "a-b=c\u00a0ü"),
        *((number, str(number)) for number in (-5, -0.25, -1e-07, 2**63 + 1)),
        (-3.0, "-3"),
        (-math.inf, "-Infinity"),
        (None, ""),
    ],
)
def test_cells(cell, written):
    assert csv_line([cell]) == written


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_whatever_a_spreadsheet_splits_at(separator):
    for text in texts():
        line = csv_line(["a", text, text, "b"])
        rows = list(csv.reader(io.StringIO(line, newline=""), delimiter=separator))
        assert not any(cell.strip(" ").startswith(tuple("=+-@")) for row in rows for cell in row)
        assert separator != "," or [len(row) for row in rows] == [4]
        assert "".join(line.replace("\r\n", "").replace("\n", "").split("\t")).isprintable()


def test_headers_and_json_are_guarded_too(capsys):
    print_csv([HOSTILE], [[HOSTILE]])
    assert capsys.readouterr().out == f"{TAMED}\n" * 2
    print_table([HOSTILE], [[HOSTILE]])
    print_json(HOSTILE)
    lines = capsys.readouterr().out.split("\n")
    assert all(map(str.isprintable, lines)) and json.loads(lines[2]) == HOSTILE


@pytest.mark.slow
def test_commands_exports_and_http_write_alike(tmp_path, capsys):
    job = Job("1", T0 + 9, {"name": HOSTILE, "user": HOSTILE, "start": T0, "end": T0 + 9}, {}, [])
    with Server(tmp_path / "data") as server:
        server.send(Batch("n1", Source.PUSH, [labels(model=HOSTILE), samples([-5]), job]))
        asked = ["--metric=temp", "--by=model"]
        written = [server.request("/api/v1/export?metric=temp&by=model")[1].decode()]
        for words in ["export", *asked], ["query", *asked], ["jobs", f"--from={T0}"]:
            assert main([*words, "--format=csv", f"--url={server.url}"]) == 0
            written.append(capsys.readouterr().out)
        for words in ["query", *asked], ["jobs", f"--from={T0}"], ["job", "1"], ["why", "1"]:
            assert main([*words, f"--url={server.url}"]) == 0
            assert "".join(capsys.readouterr()).replace("\n", "").isprintable()
    assert all(f",{TAMED}," in text for text in written)
    assert all(",temp,-5,-5,-5," in text for text in written[:3])
