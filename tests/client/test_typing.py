import sys

from tests.support.commands import REPO, run

USER = """
from typing import assert_type
import perffs

def plain(perffs_boot: perffs.Boot) -> None:
    box = perffs_boot("generic", cpus=2)
    event = box.open("cycles", pid=box.spawn(42))
    assert_type(event, perffs.Event)
    assert_type(event.read().value, int)
    assert_type(event.samples(), list[perffs.records.Sample])
    assert_type(box.spawn().fork(), perffs.Task)
    box.advance([])  # type: ignore[arg-type]
    perffs.boot(cpu=2)  # type: ignore[call-arg]

async def awaited() -> None:
    async with perffs.boot_async() as box:
        event = await box.open("cycles", cpu=0)
        assert_type(event, perffs.AsyncEvent)
        assert_type(await event.read(), perffs.Reading)
"""


def test_a_type_checker_knows_both_forms(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    flags = ["--strict", "--follow-imports=silent", "--config-file=", tmp_path / "user.py"]

    checked = run(sys.executable, "-m", "mypy", *flags, cwd=REPO, check=False, timeout=110)

    assert checked.stdout.startswith("Success"), checked.stdout
