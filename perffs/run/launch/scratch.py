"""A directory for the mirror, on a host that allows no mount namespace.

A tmpfs is the best place. Only that lists a directory in the order in which it was filled, as in a
namespace, and perf takes its PMUs in the order of the listing. A container has one on /dev/shm even
if its root is read-only. But Docker's holds just 64 MB, most of which must be left to the program.
"""

import os
import shutil
import tempfile

_SHARED_MEMORY = "/dev/shm"
_BYTES_PER_CPU, _OTHER_BYTES = 48 << 10, 2 << 20  # generous, with a page for each file
_OUR_SHARE = 1 / 4  # of what is free


def _fits_in_shared_memory(cpus: int) -> bool:
    if not os.access(_SHARED_MEMORY, os.W_OK):
        return False
    needed = _OTHER_BYTES + cpus * _BYTES_PER_CPU
    return needed <= _OUR_SHARE * shutil.disk_usage(_SHARED_MEMORY).free


def make_scratch(cpus: int) -> tempfile.TemporaryDirectory[str]:
    parent = _SHARED_MEMORY if _fits_in_shared_memory(cpus) else None
    scratch = tempfile.TemporaryDirectory(prefix="perffs-", dir=parent)
    os.chmod(scratch.name, 0o755)  # the program may change its user
    return scratch
