"""Adds what is new to the pinned files: python -m tests.surface [--drop] [NAME...]"""

import argparse

from tests.surface import pins
from tests.surface.today import PARTS


def main():
    parser = argparse.ArgumentParser("python -m tests.surface", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PARTS)}")
    text = "also forget what is gone: only if no release had it, or all that it allowed still works"
    parser.add_argument("--drop", action="store_true", help=text)
    args, status = parser.parse_args(), 0
    if unknown := set(args.names) - PARTS.keys():
        parser.error(f"there is no file for {min(unknown)}")
    for name in args.names or PARTS:
        today, pinned = PARTS[name](), pins.read(name)
        gone = pins.lacking(pinned, today)
        print("".join(f"{name}: gone: {line}\n" for line in gone), end="")
        if gone and not args.drop:
            print(f"{name}.txt is left as it is: bring those back, or see --help")
            status = 1
        else:
            pins.write(name, PARTS[name].__doc__, today)
    return status


raise SystemExit(main())
