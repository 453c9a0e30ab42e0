"""The entry point of each of the server's child processes. `children.worker` is the other end."""

import logging
import os
import pickle
import sys

from fastcol.errors import FastcolError
from fastcol.logs import start_logging


def main(descriptor: int) -> None:
    start_logging()
    os.set_inheritable(descriptor, False)
    try:
        pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))()
    except FastcolError as error:  # it names its cause, and needs no traceback
        logging.getLogger(__package__).error("%s", error)
        sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
