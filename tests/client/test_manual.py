"""The tables of methods in docs/python.md."""

import inspect
import re

import pytest

import perffs
from tests.support.commands import REPO


def documented(heading):
    """Each method's name and parameters, from the first column of the table under the heading."""
    section = (REPO / "docs/python.md").read_text().partition(f"\n## {heading}\n")[2]
    table = section.partition("\n## ")[0]
    column = " ".join(re.findall(r"^\| (.*?) \|", table, re.M))
    return dict(re.findall(r"`(\w+)\((.*?)\)`", column))


def parameters(method):
    """As the manual writes them: without `self`, types or the `/`."""
    _, *others = inspect.signature(method).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in others])
    return str(bare)[1:-1].replace(", /", "").replace("'", '"')


@pytest.mark.parametrize(
    ("heading", "kind"), [("The box", perffs.Box), ("Events", perffs.Event), ("Tasks", perffs.Task)]
)
def test_each_method_takes_what_the_manual_says(heading, kind):
    methods = documented(heading)

    assert len(methods) > 5
    assert methods == {name: parameters(getattr(kind, name)) for name in methods}
