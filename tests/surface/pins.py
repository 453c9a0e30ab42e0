"""The pinned files: a subject on a line of its own, then its facts as indented words."""

import textwrap
from pathlib import Path

FOLDER = Path(__file__).parent
_HEAD = (
    "# What programs may rely on (docs/compatibility.md). `python -m tests.surface` adds to it.\n"
)


def read(name):
    path, subjects = FOLDER / f"{name}.txt", {}
    for line in path.read_text("utf-8").splitlines() if path.exists() else ():
        if line.startswith(" "):
            subjects[next(reversed(subjects))] += line.split()
        elif line and not line.startswith("#"):
            subjects[line] = []
    return subjects


def write(name, legend, subjects):
    lines = [f"# {line}" for line in textwrap.wrap(" ".join(legend.split()), 98)] + [""]
    for subject, facts in subjects.items():
        text = textwrap.wrap(" ".join(facts), 96, break_long_words=False, break_on_hyphens=False)
        lines += [subject, *(f"    {line}" for line in text)]
    (FOLDER / f"{name}.txt").write_text(_HEAD + "\n".join(lines) + "\n", "utf-8")


def lacking(wanted, given):
    """A line for each subject of which `given` lacks something."""
    return [
        f"{subject}: {' '.join(gone)}" if subject in given else subject
        for subject, facts in wanted.items()
        if (gone := [fact for fact in facts if fact not in given.get(subject, ())])
        or subject not in given
    ]
