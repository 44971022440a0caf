"""The two ways in which perffs says no."""

import errno
import signal
from collections.abc import Iterable

# What a call on a FUSE mount gives once its daemon has died.
MOUNT_GONE = (errno.ENOTCONN, errno.ECONNABORTED)


def errno_name(code: int) -> str:
    # Python calls this number ENOTSUP; the kernel's name is the one people search for.
    return "EOPNOTSUPP" if code == errno.EOPNOTSUPP else errno.errorcode.get(code, str(code))


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # most real-time signals have no name
        return f"signal {number}"


class PerfError(OSError):
    """A refusal: the errno that Linux gives, and the reason that it leaves out.

    `rule` names the kernel function that would refuse, where Linux has the rule. `option`
    names the option of perffs with which the call would not have been refused.
    """

    def __init__(
        self, code: int, reason: str, *, rule: str | None = None, option: str | None = None
    ) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason
        self.rule = rule
        self.option = option

    def __str__(self) -> str:
        return f"{errno_name(self.code)}: {self.reason}"


class StartError(Exception):
    """A file, an option or the host keeps perffs from starting. The message says it all."""


class BadSetting(StartError):
    """A key of a file, or an option, has a value that cannot be used.

    `source` names the file, `key` is the path of the key in it (empty for the file's top), and
    `code` is the errno for a door that takes the same setting at run time.
    """

    def __init__(self, source: str, key: str, reason: str, code: int = errno.EINVAL) -> None:
        super().__init__(source, key, reason, code)
        self.source = source
        self.key = key
        self.reason = reason
        self.code = code

    @property
    def detail(self) -> str:
        """The message without the file."""
        return f"{self.key}: {self.reason}" if self.key else self.reason

    def __str__(self) -> str:
        return f"{self.source}: {self.detail}"


def invalid(reason: str, *, rule: str | None = None) -> PerfError:
    return PerfError(errno.EINVAL, reason, rule=rule)


def no_unused_fd() -> PerfError:
    reason = "the caller has reached its RLIMIT_NOFILE"
    return PerfError(errno.EMFILE, reason, rule="get_unused_fd_flags")


def quoted(text: str) -> str:
    """User input, made safe and short enough for a one-line message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest one, or all of a short list."""
    import difflib

    names = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word[:100].lower(), names, n=1):
        return f"; did you mean {names[close[0]]!r}?"
    return f"; choose from {', '.join(names.values())}" if 0 < len(names) <= 20 else ""


def unknown(kind: str, word: str, known: Iterable[str], code: int = errno.EINVAL) -> PerfError:
    return PerfError(code, f"unknown {kind} {quoted(word)}{did_you_mean(word, known)}")
