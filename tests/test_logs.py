import logging

from fastcol.logs import Repeats


def test_the_same_trouble_is_logged_once_a_minute():
    repeats = Repeats()

    def shown(text, at, level=logging.ERROR):
        return repeats.filter(logging.makeLogRecord({"msg": text, "created": at, "levelno": level}))

    assert [at for at in range(0, 150, 10) if shown("away", at)] == [0, 60, 120]
    assert shown("another", 121) and shown("away", 0)  # the clock has stepped back
    assert shown("news", 0, logging.INFO) and shown("news", 1, logging.INFO)
