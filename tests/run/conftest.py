import compileall
import contextlib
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
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
SYSTEM_PYTHON = "/usr/bin/python3"
_PACKAGES = (
    "perffs click elftools iced_x86 msgspec numpy tomli tomli_w "
    "trio attr attrs idna outcome sniffio sortedcontainers "
    "pytest _pytest iniconfig packaging pluggy py pygments"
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
def public_python():
    """Our interpreter may lie where only root can go. Then the system's stands in for it."""
    version = "import sys; print(sys.version_info[:2])"
    for python in (sys.executable, SYSTEM_PYTHON):
        with contextlib.suppress(OSError):
            done = run(python, "-c", version, check=False, cwd="/", **AS_NOBODY)
            if done.stdout == f"{sys.version_info[:2]}\n":
                return python
    return missing(f"a {SYSTEM_PYTHON} of this Python's version, to run as an ordinary user")


@pytest.fixture(scope="session")
def public_packages(public):
    """The same holds for the checkout and for what it imports."""
    for spec in filter(None, map(importlib.util.find_spec, _PACKAGES.split())):
        source = Path(spec.origin).parent
        if not spec.submodule_search_locations:  # a module of one file
            _link_or_copy(spec.origin, public / "packages" / Path(spec.origin).name)
            continue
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
        perffs = [request.getfixturevalue("public_python"), "-m", "perffs"]
        yield User(Path(home), public, perffs, packages, **AS_NOBODY)


@pytest.fixture(params=["me", "nobody"])
def anyone(request):
    return request.getfixturevalue(request.param)
