import pytest

from fastcol.errors import BadInput
from fastcol_server.features.jobs.plan.candidates import Candidate
from fastcol_server.features.jobs.plan.candidates_file import candidate_parameters

HEADER = "name,memory_gib,price,power_w,speedup\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "gpus.csv").write_text(text, encoding)
    return [Candidate.parse(value) for _, value in candidate_parameters(tmp_path / "gpus.csv")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "H200,141,30000,700,1.5-2", "utf-8"),
        (
            'GPU,Memory (GB),Price ($),TDP,Speed-up\nH200,141 GB,"$30,000",700 W,1.5x to 2x\n',
            "utf-16",
        ),
        (
            "Quotes\n\nname;memory;price;power;speedup;note\nH200;141;30.000 €;700;1,5-2;ok\n",
            "cp1252",
        ),
        (
            "name\tmem_mib\tcost\tpower_kw\tspeedup\tspeedup_high\nH200\t144384\t3e4\t0.7\t1.5\t2",
            "ascii",
        ),
    ],
)
def test_the_ways_to_write_one_table(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [Candidate("H200", 141, 1.5, 2, 30_000, 700)]


def test_a_column_may_have_a_decimal_mark_of_its_own(tmp_path):
    text = "name;memory;price;speedup\na;80;32.000;1.3\nb;48;8.500,50;0.45\n"
    assert [one.price for one in read(tmp_path, text)] == [32_000, 8500.5]


def test_a_missing_price_is_not_zero(tmp_path):
    assert read(tmp_path, HEADER + "L4,24,,n/a,0.3\n") == [Candidate("L4", 24, 0.3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,price\nL4,1\n", "no header has a name, memory and speedup"),
        (HEADER, "no rows"),
        (HEADER + "L4,24,1,72,\n", "line 2: candidate: .*missing required field speedup"),
        (HEADER + "L4,24,1,72,0\n", "speedup: expected float >= 0.01, not 0"),
        (HEADER + "L4,24,1,72,50%\n", "'50%' is not a number"),
        (HEADER + "L4,24,1,72,2-1\n", "from low to high"),
        (HEADER + "L4,24576,1,72,1\n", "memory_gib: expected float <= 4096.0, not 24576"),
        (HEADER + 'L4,24,"2,500",72,1\n', "'2,500' could have a decimal or a thousands mark"),
        (HEADER + "L4,24,2,500,72,1\n", "line 2: it has a value under no column"),
        (HEADER + "L4,24,$1,72,1\nT4,16,1 EUR,70,1\n", r"line 3: prices are in \$ and EUR"),
        (HEADER + "L4,24,1,72,1\nL4,24,1,72,2\n", "'L4' is there twice"),
        ("name,memory,vram,speedup\nL4,24,24,1\n", "two columns give the memory_gib"),
    ],
)
def test_a_wrong_table_names_its_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)
