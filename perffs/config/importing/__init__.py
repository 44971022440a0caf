"""Scenarios from the real world: a recorded profile, or a running process.

perf_data  checks the file, and has `perf script` read it
profile    turns its samples into tasks, stacks and rates
process    reads a running process from /proc
"""

from collections.abc import Sequence
from typing import Any

import tomli_w

from perffs.config import schema
from perffs.config.capture.toml_text import comment


def scenario_text(notes: Sequence[str], scenario: dict[str, Any]) -> str:
    return "".join(map(comment, notes)) + tomli_w.dumps({"format": schema.FORMAT} | scenario)
