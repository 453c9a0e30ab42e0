import subprocess

import pytest

from tests.components import program
from tests.processes import fastcol


@pytest.fixture(scope="module")
def script():
    return fastcol("completion", "bash").stdout


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ag", ["agent"]),
        ("agent --resol", ["--resolution"]),
        ("agent --resolution 3", ["30s"]),
        ("server --conf", ["--config"]),
        ("server --data fo", ["folder"]),
        ("server --hosts fo", ["folder", "form.csv"]),
    ],
)
def test_bash_completes(script, tmp_path, line, offered):
    (tmp_path / "folder").mkdir()
    (tmp_path / "form.csv").touch()
    press_tab = f"""
        COMP_WORDS=(fastcol {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p fastcol | grep -o '_shtab[^ ]*'); printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(
        [program("bash")], input=script + press_tab, cwd=tmp_path, capture_output=True, text=True
    )
    assert sorted(done.stdout.split()) == offered


def test_zsh_accepts_its_script():
    script = fastcol("completion", "zsh").stdout
    done = subprocess.run([program("zsh"), "-n"], input=script, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "--resolution" in script) == (0, "", True)
