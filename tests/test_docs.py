"""Every `console` block of the manual is run, and must print what the page says it prints.

A page's blocks share one shell, which starts in an empty directory. In the expected output,
`...` stands for any text, and runs of spaces are alike.
"""

import re

import pytest

from tests.support.commands import REPO, run

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
MARK = "--- next command ---"


def examples(page):
    """Each (command, expected output). A command goes on over lines that start with `> `."""
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.S | re.M):
        for entry in re.split(r"^\$ ", block, flags=re.M)[1:]:
            first, more, output = re.match(r"(.*\n)((?:>(?: .*)?\n)*)((?s:.*))", entry).groups()
            yield first + re.sub(r"^> ?", "", more, flags=re.M), output


def squeezed(text):
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def matches(expected, printed):
    parts = map(re.escape, re.split(r"\s*\.\.\.\s*", squeezed(expected)))
    return re.fullmatch(".*".join(parts), squeezed(printed), re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.stem
)
def test_the_examples_print_what_the_page_says(page, fuse, tmp_path):
    commands, outputs = zip(*examples(page), strict=True)
    (tmp_path / "scripts").symlink_to(REPO / "scripts")
    script = "exec 2>&1\n" + "".join(f"{command}echo '{MARK}'\n" for command in commands)

    shell = run("bash", "-c", script, cwd=tmp_path, check=False, timeout=100, input="")

    # A script's shell names itself and the line, where a terminal's does not.
    printed = re.sub(r"bash: line \d+: ", "bash: ", shell.stdout).split(f"{MARK}\n")
    for command, expected, got in zip(commands, outputs, printed, strict=False):
        assert matches(expected, got), f"$ {command}expected:\n{expected}got:\n{got}"
    assert len(printed) == len(commands) + 1, shell.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []
