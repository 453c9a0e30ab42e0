"""Secrets in a run's record, and who sees its command line and its diff."""

import json
import subprocess
from pathlib import Path

import pytest

from fastcol.runs import provenance
from fastcol.runs.redaction import redact, redact_command, redact_settings
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from fastcol_server.features.runs.tables.runs import Writer
from tests.processes import Server, fastcol
from tests.runs.workers import FakeWorker, deliver

V = "zq7vXw"
LEAKY = [
    {"data": f"s3://ID:{V}/{V}@bucket/set"},
    {"data": f"s3://ID:42/{V}+{V}@bucket"},
    {"args": ["--api-key", V, "--n", 3]},
    {"args": ["--password", 7777777, None]},
    {"opts": ["WANDB.API_KEY", V, "SOLVER.LR", 0.1]},
    {"launch": f"train.py --opts WANDB.API_KEY {V} SOLVER.LR 0.1"},
    {"env": [["HF_TOKEN", V]]},
    {"env": [{"name": "WANDB_API_KEY", "value": V}]},
    {"env.name": "WANDB_API_KEY", "env.value": V},
    {"env": json.dumps({"name": "WANDB_API_KEY", "value": V})},
    {"env": json.dumps({"value": V, "name": "WANDB_API_KEY"})},
    {"HF_TOKEN_WRITE": V},
    {"OPENAI_API_KEY_TEAM2": V},
    {"deploy_token": V},
    {"env.NAME": "HF_TOKEN", "env.VALUE": V},
    {"env": [["password", V]]},
    {"args": ["-H", f"Authorization: Token {V}"]},
    {"env": f"A=1,PASSWORD=a,b;c&{V},B=2"},
    {"launch": json.dumps(json.dumps({"api_key": V}))},
    *({name: V * 4} for name in ("MISTRAL_KEY", "TOKEN_HF", "GH_PAT", "GITHUBTOKEN")),
    {"launch": f"GEMINI_KEY='{V * 4}' train.py --opts MISTRAL.KEY_A {V * 4}"},
    {"setup": f"wandb login {V * 4} && train.py"},
    {"DB_PW": V},
]


def is_clean(found):
    return V not in str(found) and "7777777" not in str(found) and "[redacted]" in str(found)


@pytest.mark.parametrize("config", [*LEAKY, {"env": {"name": "HF_TOKEN", "value": V}}], ids=str)
def test_secrets_leave_a_configuration(config):
    found = provenance.flat_config(config)
    assert is_clean(found) and redact_settings(found) == found


def test_secrets_leave_a_command():
    words = f"--opts WANDB.API_KEY {V} LR 3 HF_TOKEN_WRITE={V} --to s3://ID:{V}/{V}@bucket/a"
    assert " ".join(redact_command(words.split())) == (
        "--opts WANDB.API_KEY [redacted] LR 3 HF_TOKEN_WRITE=[redacted] --to s3://[redacted]@bucket/a"
    )


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "diff",
    [
        '+PASSWORD = b"V"',
        "+PASSWORD: bytes = rb'V V'",
        '+PASSWORD = "a\\"V"',
        '+PASSWORD = """\n+V\n+V"""',
        '+PASSWORD = (\n+    "V)"\n+    "V"\n+)',
        ' PASSWORD = (\n-    "V"\n+    "V"\n )',
        '+PASSWORD = \\\n+    "V"',
        '+API_KEYS = [\n+    "V",\n+    "V",\n+]',
        '+password = SecretStr("V")',
        '+PASSWORD = (\n+    "V"\n@@ -9 +9 @@',
        "+password:\n+  V",
        " db:\n   password: >-\n-    V\n+    V\n+    V",
        '+  "password":\n+  "V",',
        '+    "--api-key",\n+    "V",',
        '     "--api-key",\n-    "V",\n+    "V",',
        '+add(\n+    "--hf-token",\n+    type=str,\n+    default="V",\n+)',
        "+train.py --api-key \\\n+    V \\",
        "+- name: HF_TOKEN\n+  value: V",
        " - name: HF_TOKEN\n-  value: V\n+  value: V",
        "+ENV HF_TOKEN_WRITE V",
        '+password := "V"',
        "+'password' => 'V',",
        '+PASSWORD = "a" "V" + "V"',
        '+PASSWORD = "a" \\\n+    "V"',
    ],
)
def test_secrets_leave_a_diff(diff, ending):
    found = redact(
        f"+first\n{diff.replace('V', V).replace('EN' + V, 'ENV')}\n+lr: 3\n".replace("\n", ending)
    )
    assert is_clean(found) and found.startswith("+first") and f"\n+lr: 3{ending}" in found


def test_what_is_no_secret_stays():
    config = {"max_token": 512, "warmup_token": 2e9, "pad_token_id": 0, "token_dropout": 0.1}
    config |= {"hf_token_file": "/a/b", "columns": ["token", "label", "key", "value"]}
    config |= {"code": "git+https://example.org:8443/a/b@v1", "page": "https://example.org/@me"}
    config |= {"tags": [{"name": "lr", "value": 3}], "line": "max_token=512 --budget-token 8k"}
    config |= {"image": "docker://ubuntu:22.04@sha256:ab", "hub": "http://localhost:8080/a@b"}
    config |= {"sig": 0.5, "sort_key": "validation_loss_top5", "tokenizer": "Llama3x70bInstruct"}
    assert provenance.flat_config(config) == config
    words = ["max_token=512", "--max-token", "512", "--opts", "GEN.MAX_TOKEN", "512"]
    assert redact_command(words) == words
    text = (
        "+HF_TOKEN=\n+LR=3\n+if API_KEY is None or not password:\n+    ask()\n+# the token goes\n"
    )
    assert redact(text) == text


def test_a_configuration_that_was_stored_with_secrets_shows_none(site):
    deep = json.loads("[" * 250 + "]" * 250)
    for number, config in enumerate([*LEAKY, {"deep": deep}]):
        deliver(site, FakeWorker(f"r{number}").tell([0], loss=1, about={"config": config}))
    listed = site.ask("runs")["runs"]
    assert len(listed) == len(LEAKY) + 1 and all(is_clean(run["config"]) for run in listed)
    assert is_clean(site.ask("run", id="r2")) and is_clean(site.ask("run_diff", id="r0,r2"))
    assert not site.ask("runs", where=f"config.HF_TOKEN_WRITE={V}")["runs"]


def begin(site, id, user, **more):
    about = {"config": {"lr": 1}, "command": ["train.py", id + V], "diff": f"+{id}{V}"}
    teller = FakeWorker(id, user=user, account="physics", **more)
    deliver(site, teller.tell([0], loss=1, about=about), writer=Writer("ingest"))


@pytest.mark.parametrize(
    ("scope", "seen"),
    [
        (EVERYTHING, "abc"),
        (Scope(viewer="u1"), "a"),
        (Scope(viewer=""), ""),
        (Scope("u2", frozenset(["physics"])), "b"),
    ],
)
def test_only_a_runs_user_and_admins_see_its_command_and_diff(site, scope, seen):
    for id, user in ("a", "u1"), ("b", "u2"), ("c", None):
        begin(site, id, user)
    for id in "abc":
        run = site.ask("run", scope, id=id)
        shown = (["train.py", id + V], f"+{id}{V}", False) if id in seen else (None, None, True)
        assert (run["command"], run["diff"], run["withheld"]) == shown
    compared = site.ask("run_diff", scope, id="a,b,c")
    assert compared["withheld"] == (seen != "abc") == (V not in str(compared))
    assert bool(compared["code"]) == bool(compared["diffs"]) == (seen == "abc")
    assert V not in str(site.ask("runs", scope))


def test_a_launch_under_anothers_id_is_not_shown_to_them(site):
    begin(site, "baseline", "u1")
    begin(site, "baseline", "u2", start=9, launch="b")
    assert site.ask("run", Scope(viewer="u1"), id="baseline")["withheld"]
    assert not site.ask("run", Scope(viewer="u2"), id="baseline")["withheld"]


@pytest.mark.slow
def test_a_released_folders_runs_through_a_server(tmp_path, monkeypatch):
    golden = Path(__file__).parents[1] / "golden/0.1.0.tar.xz"
    subprocess.run(["tar", "-xf", golden, "-C", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    with Server("data", "--auth", *(f"--keep-{t}=99y" for t in ("1s", "30s", "1h"))) as server:
        for who, sees in {
            "--role=admin": True,
            "--role=viewer --user=user": True,
            "--role=viewer --user=other": False,
            "--role=viewer --all-jobs": False,
        }.items():
            token = fastcol("token", "create", "--data=data", *who.split()).stdout.strip()
            monkeypatch.setenv("FASTCOL_TOKEN", token)
            done = fastcol("runs", "r1", "--url", server.url)
            assert ("train.py" in done.stdout) == ("\n+b" in done.stdout) == sees, who
            assert ("only to its user" in done.stdout + done.stderr) != sees
