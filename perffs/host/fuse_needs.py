"""What a mount needs of the host, each with its remedy."""

import errno
import os
import shutil
import stat
from typing import NamedTuple

from perffs.host import procfs

_DEVICE = "/dev/fuse"
_CAP_SYS_ADMIN = 1 << 21
_DOCKER_DEVICE = "in Docker, add --device /dev/fuse"


class Need(NamedTuple):
    """It is met if there is no remedy."""

    name: str
    found: str
    remedy: str = ""


def _library() -> Need:
    remedy = (
        "install a C compiler, pkg-config and the headers of libfuse 3 and Python (on Debian: "
        "gcc pkg-config libfuse3-dev python3-dev), then pip install 'pyfuse3>=3.5'"
    )
    try:
        import pyfuse3
    except ImportError as error:
        return Need("pyfuse3", str(error), remedy)
    version = pyfuse3.__version__
    if not hasattr(pyfuse3, "PollHandle"):
        return Need("pyfuse3", f"version {version} has no poll", remedy)
    return Need("pyfuse3", f"version {version}")


def _device() -> Need:
    try:
        os.close(os.open(_DEVICE, os.O_RDWR))
    except OSError as error:
        remedy = f"modprobe fuse; {_DOCKER_DEVICE}"
        if error.errno == errno.EACCES:
            remedy = f"chmod 666 {_DEVICE}, as libfuse's udev rule does, or run as root"
        elif error.errno == errno.EPERM:
            remedy = f"allow this container to use the device; {_DOCKER_DEVICE}"
        return Need(_DEVICE, error.strerror or "", remedy)
    return Need(_DEVICE, "opens")


def _privilege() -> Need:
    name = "privilege"
    status = procfs.status(os.getpid())
    if int(status["CapEff"], 16) & _CAP_SYS_ADMIN:
        return Need(name, "has CAP_SYS_ADMIN")
    if not int(status["CapBnd"], 16) & _CAP_SYS_ADMIN:
        remedy = "in Docker, add --cap-add SYS_ADMIN"
        return Need(name, "CAP_SYS_ADMIN is not in the bounding set", remedy)
    if not (helper := shutil.which("fusermount3")):
        return Need(name, "fusermount3 is not on PATH", "install the package fuse3")
    if not os.stat(helper).st_mode & stat.S_ISUID:
        return Need(name, f"{helper} is not setuid", f"chmod u+s {helper}, or run as root")
    if status.get("NoNewPrivs") == "1":
        remedy = "run as root, or outside the sandbox (or the perffs run) that set it"
        return Need(name, f"no_new_privs keeps {helper} from being setuid", remedy)
    return Need(name, f"{helper} is setuid")


def needs() -> list[Need]:
    return [_library(), _device(), _privilege()]


def remedy_for(complaint: str) -> str:
    """For a mount that libfuse refuses although every need is met."""
    if "user_allow_other" in complaint:
        return "add the line user_allow_other to /etc/fuse.conf"
    if "no write access" in complaint:
        return "choose a directory that you own"
    return (
        "AppArmor, SELinux or seccomp may forbid it: try a directory under /tmp, and in Docker "
        "add --security-opt apparmor=unconfined"
    )


def with_advice(complaint: str) -> str:
    """The message of a mount that failed."""
    lines = [f"{one.name}: {one.found}. Remedy: {one.remedy}" for one in needs() if one.remedy]
    return "\n  ".join([complaint, *(lines or [f"Remedy: {remedy_for(complaint)}"])])
