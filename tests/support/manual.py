"""Running the examples of a Markdown page.

A page's `console` blocks share one shell, which starts in an empty directory. In the expected
output, `...` stands for any text, runs of spaces are alike, and so are the wall times that perf
takes from the host. Its `python` blocks are run together, as a user's file of tests.
"""

import re
import shutil
import sys

from tests.support.commands import REPO, require, run

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
MARK = "--- next command ---"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def examples(page):
    """Each (command, expected output). A command goes on over lines that start with `> `."""
    for block in blocks(page, "console"):
        for entry in re.split(r"^\$ ", block, flags=re.M)[1:]:
            first, more, output = re.match(r"(.*\n)((?:>(?: .*)?\n)*)((?s:.*))", entry).groups()
            yield first + re.sub(r"^> ?", "", more, flags=re.M), output


def squeezed(text):
    text = re.sub(r"\d+\.\d{9}(?= seconds (time elapsed|user|sys))", "HOST", text)
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def matches(expected, printed):
    parts = map(re.escape, re.split(r"\s*\.\.\.\s*", squeezed(expected)))
    return re.fullmatch(".*".join(parts), squeezed(printed), re.S)


def check_console(page, directory):
    commands, outputs = zip(*examples(page), strict=True)
    for folder in ("scripts", "docs"):
        (directory / folder).symlink_to(REPO / folder)
    script = "exec 2>&1\n" + "".join(f"{command}echo '{MARK}'\n" for command in commands)

    shell = run("bash", "-c", script, cwd=directory, check=False, timeout=100, input="")

    # A script's shell names itself and the line, where a terminal's does not.
    printed = re.sub(r"bash: line \d+: ", "bash: ", shell.stdout).split(f"{MARK}\n")
    for command, expected, got in zip(commands, outputs, printed, strict=False):
        assert matches(expected, got), f"$ {command}expected:\n{expected}got:\n{got}"
    assert len(printed) == len(commands) + 1, shell.stdout


def module_of(page):
    """The page's python blocks, on the lines where the page has them."""
    pieces = re.split(r"^```python\n(.*?)^```", page.read_text(), flags=re.S | re.M)
    prose, code = pieces[::2], pieces[1::2]
    return "".join("\n" * (p.count("\n") + 1) + c for p, c in zip(prose, code, strict=False))


def check_python(page, counters_c, directory, under=()):
    """`counters_c` is the cookbook's program, which its examples look for beside themselves."""
    require("cc", "perf")
    source = module_of(page)
    (directory / f"test_{page.stem}.py").write_text(source)
    shutil.copy(counters_c, directory)

    command = [*under, sys.executable, "-m", "pytest", "-q", "--basetemp", directory / "base"]
    done = run(*command, cwd=directory, env={"TMPDIR": directory}, check=False, timeout=110)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{source.count('def test_')} passed" in done.stdout
