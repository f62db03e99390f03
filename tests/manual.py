"""Follows a page of the tutorial or the guides as a reader would, in an empty folder.

    python tests/manual.py docs/guides/photos.md    # rewrites that page's outputs and pictures; with no page, all

How a page is read:

- An ``sh`` block runs in bash, and must succeed. One with ``pip install`` is left to ``test_manual.py``.
- The ``python`` blocks run in one interpreter, as a notebook's cells do.
- A block whose first line is a comment with only a file's name, such as ``# run.toml``, is saved as that file.
- A ``text`` block is all that the block before it prints. Without one, that block must print nothing.
  A first line of ``...`` stands for a run's progress. A line of ``^C`` presses Ctrl-C after the lines above it.
  After ``<!-- tolerance: 10% -->`` each of its numbers may be so far off, for what rounding sways more than usual.
- Each picture comes after ``<!-- picture: FILE -->``, which names the PNG that the steps have made by then.
  A size such as ``900x600`` may follow, to shrink it to. For an HTML file, that is the size of Chromium's window.
"""

import difflib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from pathlib import Path

from PIL import Image

from browser import chromium

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]
FOLDER = "/your/folder"
"""Stands in a page for the folder that it was followed in."""

_SECONDS = 600
_PART = re.compile(
    r"(?:<!-- tolerance: (?P<percent>\d+)% -->\s*)?^```(?P<kind>\w*)\n(?P<body>.*?)^```$"
    r"|(?:<!-- picture: (?P<source>[^\n]*) -->\s*)?!\[[^]]*\]\((?P<file>[^)]*)\)",
    re.DOTALL | re.MULTILINE,
)
_FILE_NAME = re.compile(r"# ([\w-]+\.(?:py|toml))\n")

# A terminal gets the log without the time of day, and a passing bar in place of a stage's start and its counts.
_CLOCK = re.compile(r"^\d{4}-\d\d-\d\d [\d:,]{12} ")
_BAR = re.compile(_CLOCK.pattern + r"[\w ]+: (started$|working$|[\d,]+ of [\d,]+ .*\(\d+%\))")
_PROGRESS = re.compile(_CLOCK.pattern + "(?!warning|error)")
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d\S*"  # a date and a time
    r"|(?<= in )[\d.,]+(?= s\b)"  # seconds
    r"|\b[0-9a-f]{16}\b|(?<=\w-)[0-9a-f]{6}$"  # a model's id, and the end of a deployment's name
)
_NUMBER = re.compile(r"((?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")


@dataclass
class Step:
    kind: str  # a block's language, "install" or "picture"
    body: str  # of a picture, where it comes from
    line: int
    shown: str = ""  # of a picture, its path from the page
    span: tuple[int, int] | None = None  # of the shown output in the page
    tolerance: float = 0

    @property
    def file_name(self):
        return (found := _FILE_NAME.match(self.body)) and found[1]


def steps_of(text):
    """Read a page's steps, and refuse any block or picture that would go unchecked."""
    steps, parts = [], list(_PART.finditer(text))
    assert len(re.findall(r"```|~~~", text)) == 2 * sum(part["kind"] is not None for part in parts), "a stray fence"
    assert not re.search(r"<img|!\[|\n\n {4}\S", _PART.sub("", text)), "a picture or a block that would go unchecked"
    for part in parts:
        line = text.count("\n", 0, part.start()) + 1
        if part["file"]:
            assert part["source"], f"line {line}: the picture does not say where it comes from"
            steps.append(Step("picture", part["source"], line, part["file"]))
        elif part["kind"] == "text":
            last = steps[-1] if steps else None
            is_run = last and last.kind in ("sh", "python") and not last.file_name
            assert is_run and not last.span, f"line {line}: the output of nothing"
            last.shown, last.span = part["body"], part.span("body")
            last.tolerance = int(part["percent"] or 0) / 100
        else:
            kind = "install" if part["kind"] == "sh" and "pip install" in part["body"] else part["kind"]
            steps.append(step := Step(kind, part["body"], line))
            assert kind in ("install", "sh", "python") or step.file_name, f"line {line}: neither run nor saved"
            assert kind != "sh" or "&&" not in step.body, f"line {line}: bash would pass over a failure before &&"
    return steps


def agrees(shown, printed, tolerance=0):
    """Compare two outputs. Words and whole numbers must be equal, and decimals close. Times and digests may be any."""
    ours, theirs = shown.splitlines(), printed.splitlines()
    if len(ours) != len(theirs):
        return False
    timed = None
    for lines in zip(ours, theirs, strict=True):
        if timed is not None and lines[0]:  # a row of a table with a column of seconds
            lines = ["  ".join(cell for at, cell in enumerate(_cells(line)) if at != timed) for line in lines]
        else:
            timed = _cells(lines[0]).index("seconds") if "seconds" in _cells(lines[0]) else None
        first, second = (_NUMBER.split(" ".join(_VARYING.sub("#", line).split())) for line in lines)
        if first[::2] != second[::2] or not all(map(_close, first[1::2], second[1::2], repeat(tolerance))):
            return False
    return True


def _cells(line):
    return re.split(r" {2,}", line)


def _close(shown, printed, tolerance):
    """Allow a decimal 2 in its last digit, or 1%. Another CPU rounds differently, and learning makes that grow."""
    size, allowed = abs(float(shown)), 0
    if "." in shown + printed:  # a format such as .4g may drop the point from one of them
        last = min(10.0 ** Decimal(each).as_tuple().exponent for each in (shown, printed))
        allowed = max(2.01 * last, 0.01 * size)
    return abs(float(shown) - float(printed)) <= max(allowed, tolerance * size)


class Reader:
    """Takes steps in a folder, with this Python's commands on the PATH. At the end, none of its processes is left."""

    _CELLS = (
        "import json as _json, os as _os, sys as _sys\n"
        "for _cell in open(_os.dup(0)):\n"
        "    exec(compile(_json.loads(_cell), '<block>', 'exec'))\n"
        "    print('\\0', end='')\n"
    )

    def __init__(self, folder):
        self.folder, self._stack, self._python = folder.resolve(), ExitStack(), None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._stack:
            if self._python and self._python[0].poll() is None:
                self._python[0].stdin.close()
                self._python[0].wait(_SECONDS)

    def take(self, step):
        """Take a step, and return what a page would show of its output."""
        if step.kind == "picture":
            assert (self.folder / re.split(r"[# ]", step.body)[0]).is_file(), f"line {step.line}: no {step.body}"
            return ""
        if step.kind == "install":
            return ""
        if step.file_name:
            (self.folder / step.file_name).write_text(step.body, "utf-8")
            return ""
        return self._as_shown(step, self._shell(step) if step.kind == "sh" else self._cell(step))

    def _as_shown(self, step, printed):
        is_brief = step.shown.startswith("...\n")
        lines = [line.rstrip() for line in printed.replace(str(self.folder), FOLDER).splitlines()]
        lines = [line for line in lines if not _BAR.match(line) and not (is_brief and _PROGRESS.match(line))]
        return "".join(f"{_CLOCK.sub('', line)}\n" for line in ["..."] * is_brief + lines)

    def _shell(self, step):
        with self._started("bash", "-e", "-o", "pipefail", "-c", step.body) as (process, output):
            process.stdin.close()
            if "^C" in (lines := step.shown.splitlines()):
                self._wait(step, process, output, lambda: output().count("\n") >= lines.index("^C"))
                before = output()
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(_SECONDS) in (130, -signal.SIGINT), output()
                return f"{before}^C\n{output().removeprefix(before)}"
            assert process.wait(_SECONDS) == 0, f"line {step.line} failed:\n{output()}"
            return output()

    def _cell(self, step):
        self._python = self._python or self._stack.enter_context(self._started(sys.executable, "-c", self._CELLS))
        process, output = self._python
        before = output().count("\0")
        print(json.dumps(step.body), file=process.stdin, flush=True)
        self._wait(step, process, output, lambda: output().count("\0") > before)
        return output().split("\0")[before]

    def _wait(self, step, process, output, is_done):
        deadline = time.monotonic() + _SECONDS
        while not is_done():
            assert process.poll() is None and time.monotonic() < deadline, f"line {step.line} failed:\n{output()}"
            time.sleep(0.02)

    @contextmanager
    def _started(self, *command):
        unwanted = ("PREFECT_", "FEATCORE_", "PYTHONDONTWRITEBYTECODE")  # the last would slow every command's start
        environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "MPLBACKEND": "agg",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }
        with tempfile.TemporaryDirectory() as private, open(log := Path(private, "output"), "wb") as file:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment | {"PREFECT_HOME": private},
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                text=True,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
            )
            with process:
                try:
                    yield process, lambda: log.read_text("utf-8", "replace")
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)


def faults_of(text, folder):
    """Follow a page, and describe each output that is not as it shows."""
    faults = []
    with Reader(folder) as reader:
        for step in steps_of(text):
            printed = reader.take(step)
            if step.kind != "picture" and not agrees(step.shown, printed, step.tolerance):
                changes = difflib.ndiff(step.shown.splitlines(), printed.splitlines())
                faults.append("\n".join([f"line {step.line} shows (-), and prints (+):", *changes]))
    return faults


def rewrite(page, folder):
    text, outputs = page.read_text("utf-8"), []
    with Reader(folder) as reader:
        for step in steps_of(text):
            printed = reader.take(step)
            if step.kind == "picture":
                _save_picture(reader.folder, step.body, page.parent / step.shown)
            elif step.span:
                outputs.append((step.span, printed))
            elif printed:
                print(f"{page.name}: line {step.line} needs a text block for\n{printed}")
    for (start, stop), printed in reversed(outputs):
        text = text[:start] + printed + text[stop:]
    page.write_text(text, "utf-8")


def _save_picture(folder, source, target):
    name, _, size = source.partition(" ")
    width, height = map(int, (size or "1000x1000").split("x"))
    target.parent.mkdir(exist_ok=True)
    if is_page := ".html" in name:
        with chromium() as opened:
            page = opened(f"{folder.as_uri()}/{name}", width)
            page.set_viewport_size({"width": width, "height": height})
            page.wait_for_load_state("networkidle")
            page.screenshot(path=target)
    with Image.open(target if is_page else folder / name) as file:
        picture = file.convert("RGB")
    picture.thumbnail((width, height), Image.Resampling.BOX)
    picture.quantize(128, dither=Image.Dither.NONE).save(target, optimize=True)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or PAGES):
        with tempfile.TemporaryDirectory() as folder:
            rewrite(page, Path(folder))
