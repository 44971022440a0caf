"""Installed as a user would install it: in a fresh venv, away from the checkout."""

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


def as_wheel(source):
    """By way of an sdist, so that this too is known to be complete."""
    run(sys.executable, "-m", "build", source, timeout=SECONDS, env={"PYTHONPATH": ""})
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def as_git_url(source):
    require("git")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init", "add .", "commit --no-gpg-sign --no-verify -m test"):
        run(*git, *words.split())
    return f"git+{source.as_uri()}"


class Installed:
    def __init__(self, package, home):
        self.home, self.venv = home, home / "venv"
        source = home / "source"
        shutil.copytree(
            REPO / "perffs", source / "perffs", ignore=shutil.ignore_patterns("__pycache__")
        )
        for name in ("pyproject.toml", "README.md", ".gitignore"):
            shutil.copy(REPO / name, source)
        venv.create(self.venv)
        self.pip("install", "--no-compile", package(source), "pytest")
        shutil.rmtree(source)

    def pip(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.venv / "bin/python"]
        run(*pip, *arguments, timeout=SECONDS, env={"PYTHONPATH": ""})

    def shell(self, script, **options):
        script = f". {self.venv}/bin/activate; {script}"
        env = {"PYTHONPATH": "", "TMPDIR": self.home}
        return run("sh", "-ec", script, cwd=self.home, env=env, **options)


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_mounts_runs_and_serves_pytest(package, fuse, tmp_path):
    require("perf")
    ours = Installed(package, tmp_path)
    (tmp_path / "test_example.py").write_text(EXAMPLE)

    (installed,) = ours.venv.glob("lib/*/site-packages/perffs")
    assert files_of(installed) == files_of(REPO / "perffs")
    mounted = ours.shell("perffs mount m --clock manual; cat m/clock/now; perffs unmount m")
    assert mounted.stdout == "0\n"
    assert ours.shell(STAT).stdout.startswith("1000000000,")
    assert "1 passed" in ours.shell("pytest -q test_example.py").stdout

    # All but the mount works where pyfuse3 could not be built.
    ours.pip("uninstall", "--yes", "pyfuse3")
    assert ours.shell(STAT).stdout.startswith("1000000000,")
    unmounted = "import perffs; print(perffs.boot(mount=False).now())"
    assert ours.shell(f"python -c '{unmounted}'").stdout == "0\n"
    for command in ("perffs mount m 2>&1", "perffs doctor"):
        refused = ours.shell(command, check=False)
        assert (refused.returncode, "libfuse3-dev" in refused.stdout) == (1, True)
