"""Keeps secrets out of what is recorded of a run. It goes by names and by well-known shapes."""

import re
from collections.abc import Sequence

REDACTED = "[redacted]"

_ALWAYS = re.compile(r"passw(or)?ds?$|passphrase$|secrets?$|(api|secret|access)keys?$")
_LAST = {"token", "credential", "credentials", "auth", "authorization", "cookie", "pwd"}
_LAST |= {"sig", "signature"}  # of a signed address
_LAST |= {"webhook", "authtoken", "accesstoken", "hftoken"}
_KEY_OWNERS = {"api", "access", "private", "account", "license", "auth", "wandb", "hf", "openai"}
_KEY_OWNERS |= {"aws", "s3", "azure", "anthropic", "comet", "client", "encryption", "signing"}
_PASS_OWNERS = {"", "db", "smtp", "mail", "user", "admin", "proxy", "redis", "mysql", "ftp"}
# In a language model's settings, a token is mostly a piece of text.
_TEXT_TOKENS = {"eos", "bos", "eod", "pad", "unk", "mask", "cls", "sep", "stop", "special", "per"}
_SHAPES = re.compile(
    r"(?<=://)[^/\s]+(?=@)|(?<=hooks\.slack\.com/)[\w/]+"
    r"|(?<=Bearer )[\w.~+/=-]+|(?<![A-Za-z0-9])(?:fastcol_[0-9a-f]{12}_\w+"
    r"|(?:hf|gh[pousr]|github_pat|wandb_v1)_\w{20,}|(?:sk|glpat|xox[abprs])-[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]+)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
)
# A name and what may lie between it and its value: in code and settings, in a call, in a command.
_NAME = re.compile(
    r"""(?<![\w.-])([\w.-]+)(?::[ \t]*(?:str|Optional|Final)\b[\w \[\]|]*=[ \t]*"""
    r"""|["']?\]?[ \t]*[=:][ \t]*|["'],(?:[ \t]*type=str,)?[ \t]*(?:default=)?(?=["'][^-]))"""
    r"""|(?<![\w.-])(--[\w.-]+)[ \t]+(?!--)"""
)
_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?:Bearer |Basic )?[^\s&,;"']+""")


def is_secret(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[Ss]3|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if any(map(_ALWAYS.search, words)):
        return True
    before, last = ["", "", *words][-2:]
    if last == "key":
        return before in ("", *_KEY_OWNERS)
    if last in ("keys", "pass"):
        return before in (_KEY_OWNERS if last == "keys" else _PASS_OWNERS)
    if last == "token" and before in _TEXT_TOKENS:
        return False
    return last in _LAST or (before, last) == ("webhook", "url")


def redact(text: str) -> str:
    parts, at = [], 0
    for name in _NAME.finditer(text):
        is_due = name.start() >= at and is_secret(name[1] or name[2])
        if is_due and (value := _VALUE.match(text, name.end())):
            parts += [text[at : name.end()], REDACTED]
            at = value.end()
    return _SHAPES.sub(REDACTED, "".join([*parts, text[at:]]))


def redact_command(words: Sequence[str]) -> list[str]:
    result = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        is_value = before.startswith("-") and "=" not in before and not word.startswith("--")
        if is_value and is_secret(before):
            result.append(REDACTED)
        elif equals and re.fullmatch(r"[\w.+-]+", name) and is_secret(name):
            result.append(f"{name}={REDACTED}")
        else:
            result.append(redact(word))
    return result
