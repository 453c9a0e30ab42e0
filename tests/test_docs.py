"""The manual's commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

from fastcol.cli.main import COMMANDS
from tests.deploy.commands import parsed, parser_of

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text() for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def commands(text):
    """The words after `fastcol` in shell blocks and indented lines, up to a pipe or the like."""
    code = [body for language, body in FENCED.findall(text) if language == "sh"]
    code += re.findall(r"^    \S.*", FENCED.sub("", text), re.M)
    pattern = rf"\bfastcol ((?:{'|'.join(COMMANDS)})(?: .*|$))"
    for line in re.findall(pattern, "\n".join(code).replace("\\\n", " "), re.M):
        yield shlex.split(re.split(r" [|>&]", line)[0], comments=True)


def anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", FENCED.sub("", text)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_commands_parse():
    found = [words for text in PAGES.values() for words in commands(text)]
    assert len(found) > 80
    for words in found:
        print(*words)
        parsed(*words, environ={"FASTCOL_CONFIG": "/dev/null"})


def test_flags_that_are_named_with_a_command_are_its_own():
    flags = {name: {"--config", *parser_of(name)._option_string_actions} for name in COMMANDS}
    spans = re.findall(r"`(?:fastcol )?(\w+) ([^`]*)`", FENCED.sub("", "".join(PAGES.values())))
    named = {(name, flag) for name, rest in spans for flag in re.findall(r"--[\w-]+", rest)}
    assert len(named) > 10
    assert {(name, flag) for name, flag in named if flag not in flags.get(name, [flag])} == set()


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([^)]*))?\)", FENCED.sub("", text)):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_paths_that_contributors_are_sent_to_exist():
    text = PAGES[ROOT / "docs/architecture.md"] + PAGES[ROOT / "CONTRIBUTING.md"]
    paths = set(re.findall(r"`([a-z]+(?:/[a-z_]+)+(?:\.pyx?)?)`", text))
    roots = ROOT, ROOT / "src", ROOT / "server/fastcol_server"
    assert len(paths) > 30
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
