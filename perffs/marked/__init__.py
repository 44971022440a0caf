"""Tests that are marked `perffs`, whose own calls reach a simulated machine.

A seccomp filter and a mount namespace cannot be undone, so such a test runs in a process of its
own, and pytest's process only relays its reports.

    protocol  pytest's side: boots the machine, starts the test's process, and reports
    inside    the test's side: runs it, and writes down what happened
    fresh     starts the test in a new interpreter, which executed counts need
    lines     carries coverage.py's measurements across
"""
