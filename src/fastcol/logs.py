"""The log of every process. An outage gives a line a minute, and not one for each try."""

import logging

QUIET_S = 60
REMEMBERED = 100


class Repeats(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._shown: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        text, shown = record.getMessage(), self._shown
        if text in shown and 0 <= record.created - shown[text] < QUIET_S:
            return False
        if len(shown) >= REMEMBERED:
            shown.clear()
        shown[text] = record.created
        return True


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(Repeats())
    form = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=form, handlers=[handler])
