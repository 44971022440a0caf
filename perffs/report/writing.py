"""The forms of a report, chosen by the name of its file."""

from pathlib import PurePath

import msgspec

from perffs.report.recorder import Recorder
from perffs.report.text import as_text


def _suffix(name: str) -> str:
    return PurePath(name).suffix.lower()


def wants_picture(name: str) -> bool:
    return _suffix(name) in (".html", ".htm")


def content(recorder: Recorder, name: str) -> bytes:
    report = recorder.report()
    if wants_picture(name):
        from perffs.report.html import as_html

        return as_html(recorder.title, report, recorder.picture()).encode()
    if _suffix(name) == ".json":
        return msgspec.json.format(msgspec.json.encode(report)) + b"\n"
    return as_text(report).encode()
