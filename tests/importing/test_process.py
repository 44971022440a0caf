"""perffs import --pid"""

import os
import threading
from pathlib import Path

import pytest

from perffs.config.importing import process
from perffs.errors import StartError
from tests.support.commands import perffs


def test_emit_sideband_describes_a_process_that_ran_before_perffs(boot):
    pid, done = os.getpid(), threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        Path(f"/proc/self/task/{thread.native_id}/comm").write_text("my helper")
        box = boot(perffs("import", "--pid", thread.native_id).stdout)
    finally:
        done.set()
    event = box.open(f"dummy pid={pid} comm mmap mmap2 task")
    helper = box.open(f"dummy pid={thread.native_id} comm")

    event.ctl("emit_sideband", f"pid={pid} flags=comm,mmap")
    helper.ctl("emit_sideband", f"pid={thread.native_id} flags=comm")

    mapped = {record["filename"] for record in event.records("MMAP2")}
    assert os.readlink("/proc/self/exe") in mapped
    assert event.records("COMM")[0]["comm"] == Path("/proc/self/comm").read_text().strip()
    assert [(one["pid"], one["comm"]) for one in helper.records("COMM")] == [(pid, "my helper")]


def test_a_process_that_is_not_there_is_named():
    with pytest.raises(StartError, match="there is no process 4194304"):
        process.scenario_of(4_194_304)
