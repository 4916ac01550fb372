"""Open pages in the system's Chromium, offline."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

#: Returns what a reader cannot see in full: whatever leaves the screen, its box or its chart.
CLIPPED = """() => {
  const found = [], screen = document.documentElement.clientWidth;
  const note = (why, element) => found.push(`${why}: ${element.outerHTML.slice(0, 120)}`);
  for (const element of document.body.querySelectorAll("*")) {
    if (!element.checkVisibility()) continue;
    const box = element.getBoundingClientRect(), chart = element.ownerSVGElement;
    if (chart) {
      const frame = chart.getBoundingClientRect();
      const beyond = Math.max(frame.left - box.left, box.right - frame.right,
                              frame.top - box.top, box.bottom - frame.bottom);
      if (box.width && beyond > 1) note("outside its chart", element);
    } else if (box.left < -1 || box.right > screen + 1) note("off the screen", element);
    else if (element.scrollWidth > element.clientWidth + 1) note("wider than its box", element);
  }
  return found;
}"""


@contextlib.contextmanager
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def opened(chromium, file, width=1280, theme="light"):
    """Yield the tab, and a list that gets every complaint and every request for another file."""
    screen, address = {"width": width, "height": 900}, file.resolve().as_uri()
    with chromium.new_context(viewport=screen, color_scheme=theme, offline=True) as context:
        tab, problems = context.new_page(), []
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("request", lambda asked: problems.extend({asked.url} - {address}))
        tab.goto(address)
        yield tab, problems
