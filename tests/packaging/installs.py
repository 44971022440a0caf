"""Installed as a user would install it: in a fresh venv, away from the checkout."""

import fcntl
import os
import shutil
import sys
import venv

import pytest

from tests.support.commands import REPO, require, run

EXAMPLE = """
def test_scaling(perffs_boot):
    box = perffs_boot(machine="generic")
    box.spawn(pid=42, rates={"cycles": 1e9})
    events = [box.open("cycles", pid=42) for _ in range(8)]
    box.advance("32ms")
    assert events[0].read().time_running == 16_000_000
    assert (box.path / "events").is_dir()
    box.run(["perf", "list"], check=True)
"""
STAT = "perffs run --step 1s --rate cycles=1e9 -- perf stat -x, -e cycles:u true 2>&1"
SECONDS = 600  # enough for pip to compile pyfuse3, if its cache has no wheel of it

pytestmark = pytest.mark.timeout(SECONDS)


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """What scripts/dist builds. The workers of a parallel run share one build."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with open(shared / "dist.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "dist").exists():
            env = {"PYTHON": sys.executable, "PYTHONPATH": ""}
            run(REPO / "scripts/dist", shared / "dist", timeout=SECONDS, env=env)
    return shared / "dist"


class Venv:
    def __init__(self, home):
        self.home, self.path = home, home / "venv"
        venv.create(self.path)

    def pip(self, *arguments, **env):
        pip = [sys.executable, "-m", "pip", "--python", self.path / "bin/python"]
        run(*pip, *arguments, timeout=SECONDS, env={"PYTHONPATH": "", **env})

    def shell(self, script, **options):
        script = f". {self.path}/bin/activate; {script}"
        env = {"PYTHONPATH": "", "TMPDIR": self.home}
        return run("sh", "-ec", script, cwd=self.home, env=env, **options)

    def assert_whole_and_working(self):
        (installed,) = self.path.glob("lib/*/site-packages/perffs")
        assert files_of(installed) == files_of(REPO / "perffs")
        mounted = self.shell("perffs mount m --clock manual; cat m/clock/now; perffs unmount m")
        assert mounted.stdout == "0\n"
        assert self.shell(STAT).stdout.startswith("1000000000,")


@pytest.fixture
def fresh(fuse, tmp_path):
    require("perf")
    return Venv(tmp_path)


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


def test_the_wheel_installs_and_serves_pytest(fresh, dist):
    (fresh.home / "test_example.py").write_text(EXAMPLE)

    fresh.pip("install", "--no-compile", *dist.glob("wheels/perffs-*.whl"), "pytest")

    fresh.assert_whole_and_working()
    assert "1 passed" in fresh.shell("pytest -q test_example.py").stdout


def test_the_sdist_installs(fresh, dist):
    fresh.pip("install", "--no-compile", *dist.glob("perffs-*.tar.gz"))

    fresh.assert_whole_and_working()


def test_a_git_url_installs(fresh):
    require("git")
    source = fresh.home / "source"
    shutil.copytree(REPO / "perffs", source / "perffs")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPO / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init", "add .", "commit --no-gpg-sign --no-verify -m test"):
        run(*git, *words.split())

    fresh.pip("install", "--no-compile", f"git+{source.as_uri()}")

    shutil.rmtree(source)
    fresh.assert_whole_and_working()


def test_the_wheel_folder_needs_no_index_no_compiler_and_no_libfuse(fresh, dist):
    offline = ("--isolated", "--no-cache-dir", "--no-index", "--find-links", dist / "wheels")

    fresh.pip("install", "--no-compile", *offline, "perffs", PATH="/nowhere")

    fresh.assert_whole_and_working()
    maps = fresh.shell("""python -c 'import pyfuse3; print(open("/proc/self/maps").read())'""")
    (library,) = {word for word in maps.stdout.split() if "/libfuse3" in word}
    assert library.startswith(str(fresh.path))

    # All but the mount works without pyfuse3.
    fresh.pip("uninstall", "--yes", "pyfuse3")
    assert fresh.shell(STAT).stdout.startswith("1000000000,")
    unmounted = "import perffs; print(perffs.boot(mount=False).now())"
    assert fresh.shell(f"python -c '{unmounted}'").stdout == "0\n"
    for command in ("perffs mount m 2>&1", "perffs doctor"):
        refused = fresh.shell(command, check=False)
        assert (refused.returncode, "libfuse3-dev" in refused.stdout) == (1, True)
