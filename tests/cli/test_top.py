"""perffs top"""

import os
import pty
import select
import subprocess
import termios

import msgspec
import pytest
from rich.cells import cell_len

from perffs.cli.top import _pages_turned
from perffs.cli.top_view import screen
from perffs.report.overview import Overview
from tests.support.commands import PERFFS, perffs


def look(box):
    return msgspec.json.decode(box.bytes("overview.json"), type=Overview)


def lines(*arguments):
    return [" ".join(line.plain.split()) for line in screen(*arguments).lines]


def test_it_shows_owners_shares_rings_and_reasons(box):
    box.write("rivals", "pinned cpu=0 counters=3")
    box.open("cycles pid=100 sample_period=1000000 sample_type=ip pages=1", name="ring")
    box.open("branches pid=100", name="other")
    box.advance("129ms")

    shown = lines(look(box), None, 80, 24)

    assert shown[3:5] == ["0 app/100 cpu 4/4 0:rival 1:rival 2:rival 3:ring", "1-3 idle cpu 0/4"]
    assert shown[7] == "ring cycles active 50.4% 25% on counter 3 of CPU 0"
    assert shown[8].startswith("other branches inactive 49.6% - it is multiplexed out")
    assert " ".join(shown[10:]).endswith("rival (pinned), ring")


def test_a_share_is_that_since_the_last_look(box):
    box.open("cycles pid=100")
    box.advance("1s")
    before = look(box)
    box.write("rivals", "pinned")
    box.advance("1s")

    assert "inactive 0%" in lines(look(box), before, 80, 24)[7]


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (20, 4)])
def test_a_large_machine_fits_and_its_pages_hold_everything(boot, width, height):
    box = boot(cpus=272)
    box.spawn(100, comm="名前\x1b[2J", cpu=0)
    for cpu in range(272):
        box.open(f"cycles cpu={cpu}")
    now = look(box)

    pages = [screen(now, None, width, height, page).lines for page in range(30)]

    assert max(map(len, pages)) <= height
    texts = [line.plain for page in pages for line in page]
    assert max(map(cell_len, texts)) <= width
    assert not any("\x1b" in text for text in texts)
    if height >= 24:
        assert len({text.split()[0] for text in texts if " cycles " in text}) == 272


def test_it_follows_a_mount_until_q_and_restores_the_terminal(mount):
    tree = mount()
    ours, theirs = pty.openpty()
    settings = termios.tcgetattr(theirs)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)

    def await_text(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

    command = [*PERFFS, "top", "--interval", "0.05", tree.path]
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as top:
        await_text(b"worker/4242")
        tree.open("branches pid=4242", name="late")
        await_text(b"0:late")
        os.write(ours, b"  q")  # several keys in one read
        await_text(b"\x1b[?1049l")  # it leaves the alternate screen

    assert (top.returncode, termios.tcgetattr(theirs)) == (0, settings)
    assert "\nlate  branches  active" in perffs("top", tree.path).stdout
    os.close(ours)
    os.close(theirs)


def test_keys_that_arrive_together_all_turn_pages():
    assert _pages_turned(b"   b\x1b[B\x1b[6~") == 4


def test_a_directory_that_is_no_mount_is_named(tmp_path):
    assert f"not mounted on {tmp_path}" in perffs("top", tmp_path, check=False).stderr
