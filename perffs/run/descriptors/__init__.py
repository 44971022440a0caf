"""An event as a descriptor of the host.

The simulated kernel has an `EventFile`; the program needs a number that fork, exec, dup, close and
poll treat as they would on Linux. No one file of the host can be both waited for and mapped as an
event can, so there are two.

**The pipe.** The program's descriptor is the read end of a pipe, one for each event. No data passes
through it: reads and ioctls are trapped. The pipe only shows what poll should say. A byte in it is
POLLIN, and no writer is POLLHUP. So the host's kernel does the waiting, with its timeouts, signal
masks and other descriptors.

**Recognising it.** We keep no table of numbers. /proc/TID/fd/N names the pipe's inode, and that
finds the event, so fork, dup and exec need no work. A seccomp filter sees only the number, so
events get high ones, and ordinary I/O on low ones is not trapped. `numbers` chooses them, and `low`
serves an event that gets a low one all the same.

**The ring** is a memfd that both sides map. A listener cannot change a call's arguments, so
calls/events/ring.py lends the thread the memfd, stops it, and has it map that. Where the thread
cannot be traced, `swap` puts the memfd in the pipe's place, lets the mmap go on, and puts the pipe
back at the next trapped call.

**Closes** are not trapped, since an exit or an exec closes descriptors with no call. An event ends
when its pipe has no reader and its ring has no mapping. The first shows as an error on our end of
the pipe. For the second, each mapping keeps alive a lock on the memfd, which `table` tests before
any call whose answer could depend on it, and on a tick.

**Signals** are made in `fasync`, with the si_code and si_fd that Linux gives them.
"""
