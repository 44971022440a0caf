import os
import resource
import select

import pytest
import trio

import perffs
from tests.support.machine import MS
from tests.support.processes import is_gone


@pytest.fixture
async def box():
    async with perffs.boot_async(mount=False, rates={"cycles": 1e9}) as machine:
        await machine.spawn(100)
        yield machine


async def test_the_same_methods_are_awaited(box):
    child = await box.task(100).fork(cpu=1)
    async with await box.open("cycles", pid=child) as event:
        await box.advance("1ms")

        assert (type(event), type(child)) == (perffs.AsyncEvent, perffs.AsyncTask)
        assert await event.read() == (MS, MS, MS)
    with pytest.raises(ProcessLookupError):
        await box.open("cycles", pid=7)
    assert await box.events() == []


async def test_one_task_waits_while_another_moves_the_clock(box):
    event = await box.open("cycles", pid=100, sample_period=MS, wakeup_events=1)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(box.advance, "1ms")
        assert await event.poll() == select.POLLIN


async def test_a_cancelled_wait_frees_the_ring(box):
    event = await box.open("cycles", pid=100, sample_period=MS, wakeup_events=1)

    with trio.move_on_after(0.05) as scope:
        await event.poll()
    await box.advance("1ms")

    assert scope.cancelled_caught
    assert len(await event.drain()) == 1


async def test_a_cancelled_block_still_stops_its_daemon(fuse):
    with trio.CancelScope() as scope:
        async with perffs.boot_async() as box:
            scope.cancel()
            await trio.sleep_forever()

    assert is_gone(box.daemon_pid)
    assert not box.path.exists()


async def test_a_bad_machine_is_named():
    with pytest.raises(perffs.StartError, match="did you mean 'generic'"):
        async with perffs.boot_async("generc"):
            pass


async def test_a_crowd_of_tasks_needs_few_descriptors(box):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, limit[1]))
    try:
        async with trio.open_nursery() as nursery:
            for _ in range(1000):
                nursery.start_soon(box.advance, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)

    assert await box.now() == 1000
