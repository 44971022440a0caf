import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.support.commands import PERFFS, REPO, missing, require, run

NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"
_PACKAGES = (
    "perffs click msgspec numpy tomli tomli_w trio attr attrs idna outcome sniffio sortedcontainers"
)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


@pytest.fixture(scope="session")
def public():
    """A directory that any user can read, with the clients in it, the C ones built."""
    require("cc")
    compileall.compile_dir(REPO / "perffs", quiet=2)  # or each of many starts may compile it again
    with tempfile.TemporaryDirectory(prefix="perffs-tests-") as made:
        path = Path(made)
        path.chmod(0o755)
        for client in (Path(__file__).parent / "clients").glob("*.*"):
            if client.suffix == ".c":
                static = ["-static"] if client.stem == "sideband" else []
                run("cc", "-O0", *static, client, "-o", path / client.stem)
            else:
                shutil.copy(client, path)
        yield path


@pytest.fixture(scope="session")
def public_packages(public):
    """Our interpreter and the checkout may lie where only root can go."""
    version = "import sys; print(sys.version_info[:2])"
    if not os.path.exists(SYSTEM_PYTHON) or (
        run(SYSTEM_PYTHON, "-c", version).stdout != f"{sys.version_info[:2]}\n"
    ):
        missing(f"a {SYSTEM_PYTHON} of this Python's version, to run as an ordinary user")
    for spec in filter(None, map(importlib.util.find_spec, _PACKAGES.split())):
        source = Path(spec.origin).parent
        for directory in filter(Path.exists, (source, source.with_suffix(".libs"))):
            target = public / "packages" / directory.name
            skipped = shutil.ignore_patterns("tests", "_tests")
            shutil.copytree(directory, target, ignore=skipped, copy_function=_link_or_copy)
    for runtime in source.parent.glob("*__mypyc.*"):  # tomli's wheel keeps its code beside it
        _link_or_copy(runtime, public / "packages" / runtime.name)
    return public / "packages"


class User:
    """Runs commands in a directory of its own."""

    def __init__(self, home, public, perffs=PERFFS, packages=REPO, **identity):
        self.home, self.public, self.perffs = home, public, list(perffs)
        self.uid = identity.get("user", os.geteuid())
        self.env = {"HOME": str(home), "PYTHONPATH": f"{packages}:{public}", "TMPDIR": str(home)}
        self.options = {"cwd": home, **identity}

    def native(self, *command, env=None, **options):
        return run(*command, env=self.env | (env or {}), **self.options, **options)

    def run(self, *arguments, without=None, **options):
        """`perffs run`, perhaps on a host `without` something."""
        host = [self.public / "restricted", without] if without else []
        done = self.native(*host, *self.perffs, "run", *arguments, **options)
        assert "Traceback" not in (done.stderr or ""), done.stderr
        return done

    def start(self, *arguments, **options):
        command = [*self.perffs, "run", *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "text": True, **self.options, **options}
        return subprocess.Popen(command, env=os.environ | self.env, **options)

    def script(self, source, *flags, **options):
        """The lines that a client prints, written with the helpers of probe.py."""
        program = "from probe import *\n" + textwrap.dedent(source)
        return self.run(*flags, "--", self.perffs[0], "-c", program, **options).stdout.splitlines()


@pytest.fixture
def me(tmp_path, public):
    return User(tmp_path, public)


@pytest.fixture
def nobody(request, public):
    if os.geteuid():
        yield request.getfixturevalue("me")
        return
    packages = request.getfixturevalue("public_packages")
    with tempfile.TemporaryDirectory(dir=public) as home:
        os.chown(home, NOBODY, NOBODY)
        perffs = [SYSTEM_PYTHON, "-m", "perffs"]
        yield User(Path(home), public, perffs, packages, user=NOBODY, group=NOBODY, extra_groups=[])


@pytest.fixture(params=["me", "nobody"])
def anyone(request):
    return request.getfixturevalue(request.param)
