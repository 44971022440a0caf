"""What differs between the architectures that perffs can run programs on. `HOST` is this one."""

import os

from perffs.host.arch.aarch64 import Aarch64
from perffs.host.arch.base import Architecture
from perffs.host.arch.x86_64 import X8664

KNOWN = {architecture.name: architecture for architecture in (X8664, Aarch64)}
HOST = KNOWN.get(os.uname().machine, Architecture)()
