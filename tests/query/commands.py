"""Runs a command in the test's own process, which spares it the start of an interpreter."""

from fastcol.cli.main import main


def output_of(capsys, *words):
    capsys.readouterr()
    status = main(list(map(str, words)))
    printed = capsys.readouterr()
    assert status == 0, printed.err
    return printed.out
