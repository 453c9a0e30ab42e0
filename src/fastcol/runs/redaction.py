"""Keeps secrets out of what is recorded of a run. It goes by names and by well-known shapes."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

REDACTED = "[redacted]"

_ALWAYS = re.compile(r"passw(or)?ds?$|passphrase$|secrets?$|(api|secret|access)keys?$")
_LAST = {"credential", "credentials", "auth", "authorization", "cookie", "pwd"}
_SIGNED = {"sig", "signature"}  # of an address
_LAST |= {"webhook", "authtoken", "accesstoken", "hftoken"}
_OWNERS = {"api", "access", "private", "account", "license", "auth", "wandb", "hf", "openai"}
_OWNERS |= {"aws", "s3", "azure", "anthropic", "comet", "client", "encryption", "signing"}
_OWNERS |= {"github", "gh", "gitlab", "hub", "huggingface", "slack", "bearer", "refresh"}
_PASS_OWNERS = {"", "db", "smtp", "mail", "user", "admin", "proxy", "redis", "mysql", "ftp"}
# After a secret's name, words that tell one of several, and words that mean something else.
_WHICH = {"read", "write", "ro", "rw", "prod", "dev", "test", "staging", "old", "new", "backup"}
_ABOUT = {"file", "path", "dir", "name", "env", "var", "url", "type", "len", "length", "ttl"}
# In a language model's settings, a token is mostly a piece of text.
_TEXT_TOKENS = {"eos", "bos", "eod", "pad", "unk", "mask", "cls", "sep", "stop", "special", "per"}
_TEXT_TOKENS |= {"max", "min", "num", "start", "end", "next", "image"}
_COUNT = re.compile(r"-?\d[\d_.]{0,9}(e-?\d\d?)?[kKMB]?")
# Too common to go by, unless the value looks drawn at random: long, with digits among its letters.
_HINT = re.compile(r"(key|token)s?$|^(pat|sas|login)$")
_RANDOM = re.compile(r"""b?["']?(?=[\w+-]{20})(?:[\w+-]{0,20}?\d[A-Za-z]){3}""", re.ASCII)

_SHAPES = re.compile(
    # A password may have slashes, but in host.org:80/a@b there is none.
    r"""(?<=://)(?:(?!(?:[\w-]+\.[\w.-]+|localhost):\d{2,5}/)[^/\s:@\[]*:[^\s"']{1,512}"""
    r"|[^/\s]+)(?=@(?!sha256:))"
    r"|(?<=hooks\.slack\.com/)[\w/]+"
    r"|(?<=Bearer )[\w.~+/=-]+|(?<![A-Za-z0-9])(?:fastcol_[0-9a-f]{12}_\w+"
    r"|(?:hf|gh[pousr]|github_pat|wandb_v1)_\w{20,}|(?:sk|glpat|xox[abprs])-[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,1024}+\.[\w-]+\.[\w-]+)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
)
_BREAK = r"\\?\r?\n[+-]?[ \t]*+"  # a diff's lines begin with a sign
_GAP = rf"[ \t]*+(?:{_BREAK})?"
_STRING = (
    r"(?i:[bruf]{0,2})(?:(?s:\"{3}.*?(?:\"{3}|\Z)|'{3}.*?(?:'{3}|\Z))"
    r"""|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+')"""
)
# A name and what may lie between it and its value.
_NAME = re.compile(
    rf"""(?<![\w.-])([\w.-]++)(?:
        ["']?,?{_GAP}["']?(?i:value)["']?[ \t]*[=:]{_GAP}           # name: NAME, value:
        |:[ \t]*(?:str|bytes|Optional|Final)\b[\w \[\]|]*=[ \t]*    # NAME: str =
        |\\?["']?\]?[ \t]*(?::=|=>|[=:])[ \t]*                      # NAME =
        |["'],{_GAP}(?:type=str,{_GAP})?(?:default=)?(?=b?["'][^-]) # "NAME",
        |(?P<spaced>[ \t]+)(?=[\w"'\\]|-[^-])(?!(?:is|in|if|or|and|as|else|not|for)\b)
    )""",
    re.VERBOSE,
)
_VALUE_FIRST = re.compile(
    rf"""(?i:\bvalue)["']?[ \t]*[=:][ \t]*({_STRING}|[^\s,]{{1,512}}+),?{_GAP}"""
    r"""["']?(?i:name|key)["']?[ \t]*[=:][ \t]*["']?([\w.-]+)"""
)
_BARE = r"""[^\s&,;"']+"""
# Strings that are joined, or bare text up to a separator after which another setting begins.
_WORD = (
    rf"{_STRING}(?:[ \t+]*+(?:(?=\\){_BREAK})?{_STRING})*"
    rf"""|(?i:(?:Bearer|Basic|Token|Api-?Key) )?\\?["']?{_BARE}(?:[&,;]++(?![\w.-]++=){_BARE})*"""
)
_VALUE = re.compile(_WORD)
# On the next line, where a diff may have the old value and then the new.
_CONTINUED = re.compile(rf"\\\r?\n[+-]?[ \t]*(?:{_WORD})|{_BREAK}{_STRING}(?![ \t]*:)")
_REPLACEMENT = re.compile(rf"[ \t,\\]*\r?\n\+[ \t]*(?:[\"']?value[\"']?:[ \t]*)?(?:{_WORD})")
_OPENING = re.compile(r"[\w.]*[(\[{]")
_BRACKET = re.compile(rf"{_STRING}|([(\[{{])|([)\]}}])|(\n@@)")
_REST_OF_WORD = re.compile(r"""[^\s&,;"')\]}]+""")
_LINE_END = re.compile(r"(?:[|>][+-]?)?[ \t]*\r?(?=\n)")
_NAMERS = ("name", "key", "Name", "Key", "NAME", "KEY")
_DEPTH_MAX = 64


def is_secret(name: str, value: object = None) -> bool:
    """With its value, a doubtful name such as `warmup_token` may turn out to be a count."""
    is_hinted, is_likely, is_sure = _judge(name[-256:])
    return (
        is_sure
        or (is_likely and type(value) not in (int, float) and not _COUNT.fullmatch(str(value)))
        or (is_hinted and _looks_random(value))
    )


def _looks_random(value: object) -> bool:
    return type(value) is str and bool(_RANDOM.match(value))


@lru_cache(4096)
def _judge(name: str) -> tuple[bool, bool, bool]:
    """Whether it may be a secret's name, whether likely, and whether surely."""
    words = [word.lower() for word in re.findall(r"[Ss]3|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    while words and words[-1] in _WHICH:
        words.pop()
    before, last = ["", "", *words][-2:]
    is_owned = any(a in _OWNERS and b in ("token", "key") for a, b in pairwise(words))
    is_sure = (
        any(map(_ALWAYS.search, words))
        or last in _LAST
        or (before, last) in (("webhook", "url"), ("", "key"), ("", "token"))
        or (before in _OWNERS and last in ("token", "key", "keys"))
        or (before in _PASS_OWNERS and last in ("pass", "pw"))
    )
    is_token = last == "token" and before not in _TEXT_TOKENS
    is_likely = is_token or last in _SIGNED or (is_owned and last not in _ABOUT)
    return any(map(_HINT.search, words)), is_likely, is_sure


def _takes_next_word(word: str, following: object) -> bool:
    """An option does, and so does a setting's name, as in `--opts WANDB.API_KEY VALUE`."""
    if word.startswith("-"):
        return "=" not in word
    is_prose = word.istitle() or (word.isalpha() and word.islower())
    if not re.fullmatch(r"[\w.+-]+", word) or (is_prose and not _looks_random(following)):
        return False
    return is_secret(word.rpartition(".")[2], following)


def redact(text: str) -> str:
    parts, at = [], 0
    for name in _NAME.finditer(text):
        following = text[name.end() : name.end() + 64]
        if name.start() < at or not is_secret(name[1], following):
            continue
        if name["spaced"] and not _takes_next_word(name[1], following):
            continue
        start, end = name.end(), _end_of_value(text, name)
        if end > start and is_secret(name[1], text[start:end].strip("\"')]} ")):
            parts += [text[at:start], REDACTED]
            at = end
    text = _VALUE_FIRST.sub(_without_first_value, "".join([*parts, text[at:]]))
    return _SHAPES.sub(REDACTED, text)


def _without_first_value(pair: re.Match[str]) -> str:
    if not is_secret(pair[2], pair[1]):
        return pair[0]
    return (
        pair.string[pair.start() : pair.start(1)] + REDACTED + pair.string[pair.end(1) : pair.end()]
    )


def _end_of_value(text: str, name: re.Match[str]) -> int:
    start = name.end()
    if _OPENING.match(text, start):
        return _end_of_brackets(text, start)
    line_end = _LINE_END.match(text, start)
    if line_end and (end := _end_of_block(text, name.start(), line_end.end())):
        return end
    if not (value := _CONTINUED.match(text, start) or _VALUE.match(text, start)):
        return start
    is_removed = "\n-" in text[name.start() : value.end()]
    return ((is_removed and _REPLACEMENT.match(text, value.end())) or value).end()


def _end_of_brackets(text: str, start: int) -> int:
    """Those that a diff's hunk leaves open end with it."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        depth += bool(found[1]) - bool(found[2])
        if found[3]:
            return found.start()
        if found[2] and not depth:
            return (_REST_OF_WORD.match(text, found.end()) or found).end()
    return len(text)


def _end_of_block(text: str, name_at: int, line_end: int) -> int | None:
    """Of the further indented lines after a name that begins its line, as in YAML."""
    line_start = text.rfind("\n", 0, name_at) + 1
    if text[line_start:name_at].strip("+- \t\"'"):
        return None
    indent = len(text[line_start:line_end]) - len(text[line_start:line_end].lstrip("+- \t"))
    lines = re.compile(rf"(?:\n[+\- \t]{{{indent + 1}}}.*)+").match(text, line_end)
    return lines.end() if lines else None


def redact_command(words: Sequence[Any], depth: int = 0) -> list[Any]:
    """Also for a list among a run's settings, which may hold any JSON."""
    return [_word(before, word, depth) for before, word in pairwise(["", *words])]


def _word(before: Any, word: Any, depth: int) -> Any:
    may_be_value = type(before) is str and _hides(before, word) and not str(word).startswith("--")
    if may_be_value and (_takes_next_word(before, word) or _ALWAYS.fullmatch(before.lower())):
        return REDACTED
    if type(word) is str:
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name) and is_secret(name, value):
            return f"{name}={REDACTED}"
    return _redact_value(word, depth)


def redact_settings(settings: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Of plain JSON, whose names may have dots."""
    return {name: redact_setting(settings, name, depth) for name in settings}


def redact_setting(settings: Mapping[str, Any], name: str, depth: int = 0) -> Any:
    value, names = settings.get(name), [name]
    if name.lower().endswith("value"):  # {"name": "HF_TOKEN", "value": ...}
        names += (str(settings.get(name[:-5] + namer, "")) for namer in _NAMERS)
    return REDACTED if any(_hides(one, value) for one in names) else _redact_value(value, depth)


def _hides(name: str, value: Any) -> bool:
    return value is not None and type(value) is not bool and is_secret(name, value)


def _redact_value(value: Any, depth: int) -> Any:
    if depth > _DEPTH_MAX:
        return REDACTED
    if type(value) is list:
        return redact_command(value, depth + 1)
    if type(value) is dict:
        return redact_settings(value, depth + 1)
    return redact(value) if type(value) is str else value
