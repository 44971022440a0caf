"""A simulated Linux perf_event core. `perffs.boot()` starts a machine."""

__version__ = "0.1.0"

# Every pytest run and every command imports this file, so each name is loaded on first use.
_HOMES = {
    "boot": "client.booting",
    "boot_async": "client.booting",
    "machines": "client.booting",
    "Boot": "client.booting",
    "Box": "client.box",
    "AsyncBox": "client.box",
    "Event": "client.event",
    "AsyncEvent": "client.event",
    "Task": "client.task",
    "AsyncTask": "client.task",
    "Reading": "client.values",
    "EventStatus": "client.values",
    "TaskStatus": "client.values",
    "Refusal": "client.values",
    "Report": "report.model",
    "EventReport": "report.model",
    "RefusalCount": "report.model",
    "Finding": "report.model",
    "CompletedRun": "client.programs",
    "DaemonError": "client.link",
    "HostWarning": "client.programs",
    "StartError": "errors",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perffs import records as records
    from perffs.client.booting import Boot as Boot
    from perffs.client.booting import boot as boot
    from perffs.client.booting import boot_async as boot_async
    from perffs.client.booting import machines as machines
    from perffs.client.box import AsyncBox as AsyncBox
    from perffs.client.box import Box as Box
    from perffs.client.event import AsyncEvent as AsyncEvent
    from perffs.client.event import Event as Event
    from perffs.client.link import DaemonError as DaemonError
    from perffs.client.programs import CompletedRun as CompletedRun
    from perffs.client.programs import HostWarning as HostWarning
    from perffs.client.task import AsyncTask as AsyncTask
    from perffs.client.task import Task as Task
    from perffs.client.values import EventStatus as EventStatus
    from perffs.client.values import Reading as Reading
    from perffs.client.values import Refusal as Refusal
    from perffs.client.values import TaskStatus as TaskStatus
    from perffs.errors import StartError as StartError
    from perffs.report.model import EventReport as EventReport
    from perffs.report.model import Finding as Finding
    from perffs.report.model import RefusalCount as RefusalCount
    from perffs.report.model import Report as Report
else:
    __all__ = [*_HOMES, "records"]

    def __getattr__(name):
        from importlib import import_module

        if name == "records":
            return import_module("perffs.records")
        if name not in _HOMES:
            raise AttributeError(f"module 'perffs' has no attribute {name!r}")
        return getattr(import_module(f"perffs.{_HOMES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
