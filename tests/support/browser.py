"""Headless Chromium without a network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from support.eda import require_tool

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE_MS = 300_000


@contextlib.contextmanager
def opened(path, width=1240):
    """The page once its charts are drawn. It may log no error and ask for nothing but itself."""
    require_tool("chromium")
    problems, own = [], (path.as_uri(), "blob:")  # A chart is saved by way of a blob.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)
        page = browser.new_page(offline=True, viewport={"width": width, "height": 900})
        page.set_default_timeout(_PATIENCE_MS)
        page.on("console", lambda m: m.type == "error" and problems.append(m.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        page.goto(path.as_uri())
        assert problems == []
        page.wait_for_selector("body[data-drawn]")
        yield page
        browser.close()
    assert problems == []


def written(source, folder):
    path = folder / "page.html"
    path.write_text(source.to_html(), encoding="utf-8")
    return path


def point_at(page, chart, x, y):
    """Moves the pointer to a place on a chart, in the units of its axes."""
    page.locator(f"#{chart}").evaluate("chart => chart.scrollIntoView({block: 'center'})")
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done, 60)))")
    pixels = page.locator(f"#{chart}").evaluate(
        """(chart, [x, y]) => {
            const box = chart.querySelector(".nsewdrag").getBoundingClientRect();
            const share = ({type, range: [from, to]}, value) =>
                ((type === "log" ? Math.log10(value) : value) - from) / (to - from);
            return [
                box.left + share(chart.layout.xaxis, x) * box.width,
                box.bottom - share(chart.layout.yaxis, y) * box.height,
            ];
        }""",
        [x, y],
    )
    page.mouse.move(0, 0)
    page.wait_for_selector("#tooltip", state="hidden")
    page.mouse.move(*pixels)
    return pixels


def hover(page, chart, x, y):
    """The text that hovering there shows, all of which must be within the window."""
    point_at(page, chart, x, y)
    box = page.wait_for_selector("#tooltip").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]
    assert box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]
    return " ".join(page.inner_text("#tooltip").split())


def collisions(page):
    """Pairs of texts in the charts that overlap, and whatever sticks out of the page's side."""
    return page.evaluate(
        """() => {
            const upright = (text) => !/rotate\\(-?[1-8]\\d/.test(text.getAttribute("transform"));
            const texts = [...document.querySelectorAll(".main-svg text")]
                .filter((text) => text.textContent && upright(text))
                .map((text) => [text.textContent, text.getBoundingClientRect()]);
            const overlap = (a, b) =>
                Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
                Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
            const {scrollWidth, clientWidth} = document.documentElement;
            return [
                ...texts.flatMap(([name, box], index) => texts.slice(0, index)
                    .filter(([, other]) => overlap(box, other)).map(([other]) => [other, name])),
                ...texts.filter(([, box]) => box.left < 0 || box.right > clientWidth),
                ...(scrollWidth > clientWidth ? ["the page"] : []),
            ];
        }"""
    )
