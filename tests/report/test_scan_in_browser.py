"""A scan's page in a real browser, which is driven through pipes by its DevTools protocol."""

import json
import os
import select
import shutil
import subprocess
from itertools import count

import pytest
from scans import HOSTILE, hostile_scan

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM or os.name != "posix", reason="there is no chromium on the PATH")
FLAGS = ("--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", "--window-size=1100,3000")
OFFLINE = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")


class Tab:
    """One page, with the `events` that the browser has reported."""

    def __init__(self, process):
        self.process, self.events = process, []
        self._unread, self._ids, self._session = b"", count(1), {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params} | self._session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._next()).get("id") != message["id"]:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "chromium does not answer"
            more = self.process.stdout.read(1 << 16)
            assert more, "chromium has stopped"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def seen(self, *methods):
        return [each["params"] for each in self.events if each.get("method") in methods]

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired") or self.value("location.protocol") != "file:":
            self._next()

    def value(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.value(f"Array.from(document.querySelectorAll('{selector}'), each => each.textContent)")

    def sort_by(self, title):
        """Click a heading of the table of genes with the mouse, and return its column."""
        place = self.texts("#gene-table th").index(title) + 1
        heading = f"document.querySelector('#gene-table th:nth-child({place})')"
        box = self.value(f"{heading}.scrollIntoView(), {heading}.getBoundingClientRect().toJSON()")
        for kind in ("mousePressed", "mouseReleased"):
            self.send(
                "Input.dispatchMouseEvent",
                type=kind,
                x=box["x"] + 5,
                y=box["y"] + 5,
                button="left",
                clickCount=1,
            )
        return self.texts(f"#gene-table td:nth-child({place})")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    folder, (results, tree) = tmp_path_factory.mktemp("browser"), hostile_scan()
    (folder / "report.html").write_text(results.report(tree), "utf-8")
    # Chromium reads from descriptor 3 and writes to 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*shell, CHROMIUM, *FLAGS, *OFFLINE, f"--user-data-dir={folder / 'profile'}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            opened = Tab(process)
            opened.open(folder / "report.html")
            yield opened
        finally:
            process.terminate()


def test_a_click_sorts_numbers_as_numbers_and_keeps_empty_cells_last(tab):
    rising = ["1e-10", "1e-09", "2e-05", "0.25", "0.5"]
    assert tab.sort_by("p") == [*rising, ""]
    assert tab.sort_by("p") == [*reversed(rising), ""]
    assert tab.texts("#gene-table td:first-child")[:2] == ["gene10", "gene9"]
    assert tab.texts("#gene-table [aria-sort=descending]") == ["p"]
    names = tab.sort_by("Gene")
    assert names.index("gene9") + 1 == names.index("gene10")
    for title in tab.texts("#gene-table th"):
        assert len(tab.sort_by(title)) == 6
    assert not tab.seen("Runtime.exceptionThrown")


def test_names_stay_text_and_nothing_else_is_run_or_fetched(tab):
    assert set(tab.texts("#gene-table td:first-child")) > set(HOSTILE)
    assert set(tab.texts(".alignment th")) == set(HOSTILE) < set(tab.texts(".tree title")) | {""}
    assert tab.value("[document.scripts.length, document.images.length, 'broken' in window]") == [1, 0, False]
    assert not tab.seen("Runtime.exceptionThrown", "Log.entryAdded")
    assert len(tab.seen("Network.requestWillBeSent")) == 1


def test_a_sites_number_stands_above_its_letter(tab):
    boxes = (
        "['.ruler .hit', '.alignment b'].map(each => document.querySelector(each).getBoundingClientRect().x)"
    )
    number, letter = tab.value(boxes)
    assert number == pytest.approx(letter, abs=2)
