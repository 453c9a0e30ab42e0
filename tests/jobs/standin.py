"""A stand-in for sacct and sinfo, which prints the file that a test gives it."""

import sys


class StandIn:
    def __init__(self, folder, name):
        self.path = folder / name
        self._output = folder / f"{name}.out"
        self._calls = folder / f"{name}.calls"
        self._calls.touch()
        self.path.write_text(
            f"#!{sys.executable} -IS\n"
            "import sys\n"
            "print(*sys.argv[1:], file=open(__file__ + '.calls', 'a'), flush=True)\n"
            "text = open(__file__ + '.out').read()\n"
            "if text.startswith('fail'): sys.exit(text)\n"
            "for word in sys.argv:\n"
            "    if word.startswith('--delimiter='): text = text.replace('\\t', word[12:])\n"
            "print(text)\n"
        )
        self.path.chmod(0o755)

    def prints(self, *lines):
        """Tabs stand for the delimiter. A text that starts with `fail` goes to stderr."""
        draft = self._output.with_suffix(".new")
        draft.write_text("\n".join(lines))
        draft.replace(self._output)

    @property
    def calls(self):
        return self._calls.read_text().splitlines()


HEADER = "JobID\tJobName\tState\tSubmit\tStart\tEnd\tNodeList\tAllocTRES\tReqTRES"


def row(id, state, submit, start="Unknown", end="Unknown", name="train"):
    held = ["None assigned", ""] if start == "Unknown" else ["g1", "gres/gpu=2"]
    return "\t".join(map(str, [id, name, state, submit, start, end, *held, "gres/gpu=2"]))
