"""One log, as other programs save it again."""

import bz2
import gzip
import lzma
import random
import zlib
from contextlib import suppress
from datetime import UTC, datetime

import cramjam
import pytest

from fastcol.errors import BadInput
from fastcol_server.core.importer.files.text import open_text
from fastcol_server.core.importer.hosts import read_hosts
from tests.importer.logs import T0

NAMES = ["timestamp", "index", "name", "power.draw [W]", "memory.used [MiB]"]
READINGS = [(T0 + at, gpu, 71.25 + at + gpu, 1410 + at) for at in range(4) for gpu in range(2)]


def table(mark=",", time="%Y/%m/%d %H:%M:%S.000", power="{:.2f}".format, memory=str, cell=str):
    def when(seconds):
        return (
            time(seconds) if callable(time) else datetime.fromtimestamp(seconds, UTC).strftime(time)
        )

    rows = [[when(t), str(gpu), "NVIDIA L4", power(w), memory(m)] for t, gpu, w, m in READINGS]
    return "".join(mark.join(map(cell, row)) + "\n" for row in [NAMES, *rows])


def comma(value):
    return f"{value:.2f}".replace(".", ",")


SAME = {
    "gzip": gzip.compress(table().encode()),
    "gzip-in-parts": gzip.compress(table()[:99].encode()) + gzip.compress(table()[99:].encode()),
    "bzip2": bz2.compress(table().encode()),
    "xz": lzma.compress(table().encode()),
    "zstd": bytes(cramjam.zstd.compress(table().encode())),
    "bom": table().encode("utf-8-sig"),
    "utf-16": table("\t").encode("utf-16"),
    "utf-16-unmarked": table().encode("utf-16-be"),
    "utf-32": table().encode("utf-32"),
    "cp1252": ("Mesures \xe0 20 \xb0C\n" + table()).encode("cp1252"),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table().replace("\n", "\r"),
    "no-final-line-end": table().rstrip(),
    "hole-from-rotation": "\0" * 5000 + table(),
    "semicolons-decimal-commas": table(";", power=comma),
    "quoted-decimal-commas": table(power=comma, cell='"{}"'.format),
    "thousands-commas": table(memory='"{:,}"'.format),
    "thousands-points": table(";", power=comma, memory=lambda n: f"{n:,}".replace(",", ".")),
    "thousands-spaces": table(";", memory=lambda n: f"{n:,}".replace(",", "\u202f")),
    "scientific": table(power="{:.4E}".format, memory="{:.3E}".format),
    "whole-lines-quoted": "".join(f'"{line}"\n' for line in table(", ").splitlines()),
    "title-rows": "sep=,\nPower,,,,\nExported,2025-03-15,,,\n,,,,\n" + table(),
    "trailing-separators": table().replace("\n", ",,\n") + ",,,,,,\n",
    "units-row": table().replace(" [W]", "").replace(" [MiB]\n", "\n,,,W,MiB\n"),
    "line-end-in-a-cell": table().replace("NVIDIA L4", '"NVIDIA\nL4"', 1),
    "newest-first": "\n".join([",".join(NAMES), *table().splitlines()[:0:-1], ""]),
    "iso": table(time="%Y-%m-%dT%H:%M:%SZ"),
    "offset": table(time="%Y-%m-%d 16:00:%S+05:30"),
    "month-first": table(time="3/14/25 %I:%M:%S %p"),
    "day-first": table(time="%d/%m/%Y %H:%M:%S"),
    "points": table(";", time="%d.%m.%Y %H:%M:%S,000"),
    "month-name": table(time="%d-%b-%Y %H:%M:%S"),
    "date-command": table(time="%a %b %d %H:%M:%S UTC %Y"),
    "day-numbers": table(time=lambda t: f"{t / 86400 + 25569:.10f}"),
    "epoch-ms": table(time=lambda t: str(t * 1000)),
    "epoch-ns": table(time=lambda t: str(t * 10**9)),
}


@pytest.mark.parametrize("form", SAME)
def test_gives_the_same_values(read, form):
    result = read(SAME[form])
    for time, gpu, power, memory in READINGS:
        assert result.series("power", gpu)[time] == (power, 1)
        assert result.series("mem_used", gpu)[time] == (memory, 1)
    assert (result.summary.rows, result.skipped) == (len(READINGS), {})
    assert result.labels[1] == {"gpu": "1", "model": "NVIDIA L4"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
def test_a_name_far_down_a_long_file_keeps_its_accents(read, encoding):
    rows = [f"{T0 + n},{'n1' if n < 5000 else 'césar'},0,40" for n in range(5002)]
    result = read("\r\n".join(["timestamp,host,gpu,temp", *rows, ""]).encode(encoding), host=None)
    assert (result.summary.rows, result.summary.details["hosts"]) == (5002, ["césar", "n1"])


def test_a_damaged_byte_does_not_change_how_the_names_before_it_are_read(read):
    text = f"timestamp,host,gpu,temp,note\n{T0},césar,0,40,\n{T0 + 1},césar,0,40,".encode()
    assert read(text + b"\xc3+\n", host=None).summary.details["hosts"] == ["césar"]


@pytest.mark.parametrize("hole", [0, 5000, 5001])
@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_encoding_is_found_however_late_it_shows(read, encoding, rows, hole):
    plain = "".join(f"{T0 + n},n1,0,40\r\n" for n in range(rows))
    text = f"timestamp,host,gpu,temp\r\n{plain}{T0},zoë,0,40\r\n{T0 + 1},zoë,0,40\r\n"
    result = read(bytes(hole) + text.encode(encoding), host=None)
    assert result.summary.details["hosts"] == ["n1", "zoë"]
    assert ("read as cp1252" in result.notes) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("first", "second", "note"),
    [("cp1252", "utf-8", "all of it is read as cp1252"), ("utf-8", "cp1252", "first in line 3")],
)
def test_mixed_encodings_get_a_note(read, first, second, note):
    data = f"timestamp,host,gpu,temp\r\n{T0},césar,0,40\r\n".encode(first)
    result = read(data + f"{T0},zoë,0,40\r\n{T0 + 1},zoë,0,40\r\n".encode(second), host=None)
    assert "césar" in result.summary.details["hosts"]
    assert note in result.notes


def test_a_character_across_two_blocks_is_whole_and_needs_no_note(tmp_path):
    lines = ["€" * 1000] * 100
    (tmp_path / "log").write_text("\n".join(lines))
    with open_text(str(tmp_path / "log")) as file:
        assert ([text for _, text in file.lines()], list(file.notes)) == (lines, [])


def test_a_sheet_that_is_not_utf8_gets_a_warning(tmp_path, caplog):
    (tmp_path / "hosts.csv").write_text("host,room\nn1,a\nn2,Genève\n", "cp1252")
    assert read_hosts(tmp_path / "hosts.csv")[1].labels == {"room": "Genève"}
    assert "hosts.csv: the file is not UTF-8" in caplog.text


def test_a_cut_gzip_gives_every_whole_line_that_it_holds(tmp_path):
    whole = gzip.compress("".join(f"{n**3}\n" for n in range(20_000)).encode())
    for size in range(200, len(whole), 9973):
        (tmp_path / "log").write_bytes(whole[:size])
        held = zlib.decompressobj(wbits=31).decompress(whole[:size]).decode().split("\n")[:-1]
        with open_text(str(tmp_path / "log")) as file:
            assert [text for _, text in file.lines()] == held
            assert file.ends_early


def test_a_hole_before_a_byte_order_mark_is_no_crash(tmp_path):
    (tmp_path / "log").write_bytes(bytes(5000) + "title\nrow\n".encode("utf-16"))
    with open_text(str(tmp_path / "log")) as file:
        assert file.head[1] == (2, "row")


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, cramjam.zstd.compress])
def test_other_compressed_data_that_ends_early_is_noted(read, compress):
    second = bytes(compress(b"more\n"))[:-6]
    result = read(bytes(compress(table().encode())) + second)
    assert result.summary.rows == len(READINGS)
    assert "ends early" in result.notes


REFUSED = {
    "lost their seconds, as": table(time="%m/%d/%Y %H:%M"),
    "'1.74195E.09', have lost their seconds": table(time="{:.5E}".format),
    "lost their date": table(time="%M:%S.0"),
    "no time of day": table(time="%Y-%m-%d"),
    "--date-order": table(time="01/02/2025 %H:%M:%S"),
    "cannot read times such as 'noon'": table(time="noon"),
    "line 2 has 6 cells, not 5": table(power=comma),
    "save the sheet as CSV": b"PK\x03\x04" + bytes(100),
    "not text": random.Random(0).randbytes(4000),
    "is empty": "\n\n",
    "header but no rows": ",".join(NAMES) + "\n",
    "compressed data is damaged": gzip.compress(table().encode())[:-8] + bytes(8),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_names_the_cause(read, cause):
    with pytest.raises(BadInput, match=cause):
        read(REFUSED[cause])


def test_lost_times_can_be_counted_from_a_start(read):
    assert read(table(time="%M:%S.0"), start=T0, interval_s=1).rows == read(table()).rows


def test_damage_gives_rows_or_a_message_and_never_a_crash(read):
    rng = random.Random(7)
    forms = [form for form in SAME.values() if isinstance(form, str)]
    kept = 0
    for _ in range(150):
        text = list(rng.choice(forms))
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(text))
            text[at : at + rng.choice((0, 1, 9))] = rng.choice([*',;"\n.-e:9# ', "", "1e999"])
        with suppress(BadInput):
            kept += read("".join(text)).summary.rows > 0
    assert kept > 75
