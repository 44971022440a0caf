"""The HTML report, as Chromium shows it."""

import re

from perffs.abi import constants as c
from perffs.report.html import as_html
from perffs.report.model import Finding, Report
from tests.report.tool import Tool
from tests.support.commands import require, run
from tests.support.machine import MS

NASTY = '</script><img src=x onerror="document.title=1"><!--'


def shown(page, folder):
    """The document once its script has run. No name resolves, so it has no network."""
    require("chromium")
    (folder / "report.html").write_text(page)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/profile"]
    url = (folder / "report.html").as_uri()
    return run("chromium", *flags, "--dump-dom", url, env={"HOME": folder}, timeout=110).stdout


def test_a_large_machine_is_painted_and_names_stay_text(boot, tmp_path):
    tool = Tool(boot(cpus=272))
    for cpu in range(272):
        tool.open(pid=-1, cpu=cpu)
    tool.mmap(tool.open(config=1, sample_period=10_000, sample_type=c.SAMPLE_IP), 1)
    tool.box.advance("2ms")
    picture = tool.recorder.picture()
    picture.spans[0] = picture.spans[0]._replace(event=NASTY, name=NASTY)
    finding = Finding(kind="lost", level="note", event=NASTY, text=NASTY)
    report = Report(events=tool.report().events, findings=(finding,))

    document = shown(as_html(NASTY, report, picture), tmp_path)

    assert document.count("<details") == 272
    bars = [int(count) for count in re.findall(r'<canvas[^>]* data-bars="(\d+)"', document)]
    on_cpu_0 = [bar for bar in (*picture.spans, *picture.marks) if bar.cpu == 0]
    assert {mark.kind for mark in picture.marks} >= {"samples", "lost"}
    assert bars == [len(on_cpu_0)] + [1] * 7, "the other CPUs are painted only when unfolded"
    assert re.search(r'<span style="background[^>]*>instructions</span>', document)
    assert "<img" not in document
    assert "<title>perffs: &lt;/script&gt;&lt;img" in document


def test_the_picture_spans_the_programs_events_and_shows_their_rivals(boot):
    tool = Tool(boot(watchdog=True))
    tool.box.advance("5ms")
    fd = tool.open(config=1)
    tool.box.advance("2ms")
    tool.close(fd)
    tool.box.advance("5ms")

    picture = tool.recorder.picture()

    assert (picture.start, picture.end) == (5 * MS, 7 * MS)
    assert {span[2:] for span in picture.spans if span.cpu == 0} == {
        ("cycles", "nmi_watchdog", 5 * MS, 7 * MS),
        ("instructions", "@100.1", 5 * MS, 7 * MS),
    }
