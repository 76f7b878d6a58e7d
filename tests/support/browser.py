"""Pages as headless Chromium lays them out."""

import html
import json
import re
import subprocess

from tests.support.needs import program

# The report forbids scripts, so a page of our own measures it from outside its frame.
_PROBE = """<!doctype html><body style="margin:0">
<iframe style="border:0;width:{width}px;height:900px" src="page.html"></iframe><pre id="out"></pre>
<script>onload = () => {{
  const document = frames[0].document, style = (node) => frames[0].getComputedStyle(node);
  document.querySelectorAll("details").forEach((each) => each.open = true);
  out.textContent = JSON.stringify({expression});
}}</script>"""


def _chromium(folder, *arguments, dark):
    binary = program("chromium", "chromium-browser", "google-chrome", remedy="Chromium (apt-get install chromium)")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--allow-file-access-from-files"]
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += [f"--user-data-dir={folder / 'profile'}", f"--blink-settings=preferredColorScheme={int(not dark)}"]
    return subprocess.run([binary, *options, *offline, *arguments], capture_output=True, check=True, timeout=180).stdout


def evaluate(page, expression, folder, *, width=1200, dark=False):
    """The value of a JavaScript expression, which may use `document` and `style(node)`."""
    (folder / "page.html").write_text(page, "utf-8")
    (folder / "probe.html").write_text(_PROBE.format(width=width, expression=expression), "utf-8")
    dom = _chromium(folder, "--dump-dom", (folder / "probe.html").as_uri(), dark=dark).decode()
    return json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', dom, re.DOTALL)[1]))


def screenshot(page, path, folder, *, width=1200, height=1600, dark=False):
    (folder / "page.html").write_text(page, "utf-8")
    frame = f'<body style="margin:0"><iframe style="border:0;width:{width}px;height:{height}px" src="page.html">'
    (folder / "frame.html").write_text(frame + "</iframe>", "utf-8")
    size = f"--window-size={width},{height}"
    _chromium(folder, f"--screenshot={path}", size, (folder / "frame.html").as_uri(), dark=dark)
