import json
import shutil
import stat

import pytest

from perffs.errors import StartError
from perffs.run.engine import build, selftest
from perffs.run.engine.protocol import Kind
from tests.support.commands import perffs


@pytest.fixture
def path_with(tmp_path, monkeypatch):
    """Leave only these programs on the path, and start with an empty cache."""

    def keep(*programs):
        for name in programs:
            (tmp_path / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("CC", raising=False)

    return keep


def test_it_is_built_once_with_warnings_as_errors(engine, path_with, monkeypatch):
    path_with("valgrind", "gcc", "as", "ld")
    monkeypatch.setenv("CC", "gcc -Werror")
    said = []

    built = build.ensure_built(said.append)

    assert build.ensure_built(said.append) == built
    assert said == [f"building the instruction engine in {built.parent}; this happens once"]
    assert list(built.parent.iterdir()) == [built]
    assert stat.S_IMODE(built.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("programs", "lacking"), [(["gcc"], "no valgrind on the path"), (["valgrind"], "a C compiler")]
)
def test_a_missing_tool_is_named_with_the_remedy(engine, path_with, programs, lacking):
    path_with(*programs)
    with pytest.raises(StartError, match=f"{lacking}.*apt-get install valgrind gcc"):
        build.ensure_built(print)


def test_a_valgrind_without_its_libraries_is_named(path_with, tmp_path):
    path_with()
    (tmp_path / "valgrind").touch(0o755)
    with pytest.raises(StartError, match="headers and static libraries"):
        build.ensure_built(print)


def test_a_cache_that_others_can_write_to_is_not_used(engine, path_with, tmp_path, monkeypatch):
    path_with("valgrind")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "valgrind"))  # not a directory
    (tmp_path / "cache/perffs/engine").mkdir(parents=True)
    (tmp_path / "cache/perffs/engine").chmod(0o777)
    with pytest.raises(StartError, match="XDG_CACHE_HOME"):
        build.ensure_built(print)


def test_the_self_test_notices_a_wrong_count(engine, tmp_path, monkeypatch):
    monkeypatch.setitem(selftest._EXPECTED, Kind.LOADS, 999)
    with pytest.raises(StartError, match="counted 1000 LOADS, not 999"):
        selftest.check(shutil.copy(engine, tmp_path / "engine"))


def test_the_self_test_notices_that_vex_keeps_its_own_function(engine, tmp_path, monkeypatch):
    """The linker says nothing if another Valgrind has no call for it to wrap."""
    monkeypatch.setattr(build, "_LINK", [flag for flag in build._LINK if "precise" not in flag])
    build.compile_engine(build.find_valgrind(), tmp_path / "engine")
    with pytest.raises(StartError, match=r"did not reach its handler exactly \(status 1\)"):
        selftest.check(tmp_path / "engine")


def doctor(*arguments):
    done = perffs("doctor", "--json", *arguments, check=False)
    findings = [one for one in json.loads(done.stdout) if one["command"] == "executed"]
    return done.returncode, {one["need"]: (one["result"], one["remedy"]) for one in findings}


def test_doctor_tries_it(engine):
    assert doctor("executed") == (0, {"the engine": ("ok", ""), "a trial count": ("ok", "")})


@pytest.mark.slow_engine
def test_doctor_misses_valgrind_only_when_asked_about_the_engine(fuse, path_with):
    path_with("gcc", "fusermount3")
    assert doctor("executed") == (1, {"the engine": ("missing", build.INSTALL)})
    assert doctor() == (0, {"the engine": ("limited", build.INSTALL)})
