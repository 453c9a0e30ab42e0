"""Uses the dashboard as a person would."""

import csv
from contextlib import contextmanager
from urllib.parse import parse_qsl

from playwright.sync_api import expect

PLOT_LEFT_PX, PLOT_RIGHT_PX = 62, 12

expect.set_options(timeout=20_000)


class Dashboard:
    def __init__(self, page, url):
        self.page, self.url, self.console = page, url, []
        page.on("pageerror", lambda error: self.console.append(str(error)))
        page.on("console", lambda line: line.type == "error" and self.console.append(line.text))

    def open(self, address):
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}/{address}")
        self.page.wait_for_selector("main[aria-busy=false]")

    @contextmanager
    def loading(self):
        """Waits for the view that an action leads to."""
        self.page.evaluate("document.querySelector('main').ariaBusy = null")
        yield
        self.page.wait_for_selector("main[aria-busy=false]")

    @property
    def params(self):
        return dict(parse_qsl(self.page.evaluate("location.hash").partition("?")[2]))

    @property
    def range(self):
        return int(self.params["from"]), int(self.params["to"])

    def text(self, selector):
        return " ".join(self.page.locator(selector).inner_text().split())

    def follow(self, name, exact=False):
        with self.loading():
            self.page.get_by_role("link", name=name, exact=exact).first.click()

    def choose(self, menu, option):
        with self.loading():
            self.page.get_by_label(menu, exact=True).select_option(label=option)

    def press(self, key):
        with self.loading():
            self.page.keyboard.press(key)

    def chart(self, title):
        return self.page.get_by_role("figure", name=title, exact=True)

    def spot(self, title, part, down=0.5):
        """The place on the screen of a share of a chart's time axis."""
        plot = self.chart(title).locator(".plot")
        plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
        box = plot.bounding_box()
        width = box["width"] - PLOT_LEFT_PX - PLOT_RIGHT_PX
        return box["x"] + PLOT_LEFT_PX + part * width, box["y"] + box["height"] * down

    def part(self, time):
        start, end = self.range
        return (time - start) / (end - start)

    def drag(self, title, start, end):
        mouse = self.page.mouse
        with self.loading():
            mouse.move(*self.spot(title, start))
            mouse.down()
            mouse.move(*self.spot(title, end), steps=3)
            mouse.up()

    def click(self, title, part, down=0.5):
        with self.loading():
            self.page.mouse.click(*self.spot(title, part, down))

    def point(self, title, time):
        self.page.mouse.move(*self.spot(title, self.part(time + 0.5)))

    def legend(self, title):
        return " ".join(self.chart(title).locator(".legend").inner_text().split())

    def ink(self, title, time):
        """The height in pixels of the coloured marks at a time: axes and grid are grey."""
        script = """(canvas, [part, left, right]) => {
            const x = Math.round(left + part * (canvas.width - left - right));
            const {data} = canvas.getContext("2d").getImageData(x - 2, 0, 5, canvas.height);
            const rows = new Set();
            for (let i = 0; i < data.length; i += 4)
                if (data[i + 3] && data[i + 2] - data[i] > 100) rows.add(Math.floor(i / 20));
            return rows.size;
        }"""
        canvas = self.chart(title).locator("canvas").first
        return canvas.evaluate(script, [self.part(time), PLOT_LEFT_PX, PLOT_RIGHT_PX])

    def section(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def rows(self, title):
        rows = self.section(title).locator("tbody tr").all_inner_texts()
        return [row.split("\t") for row in rows]

    def download(self, title, button="CSV"):
        """The file's name and its rows."""
        with self.page.expect_download() as started:
            self.section(title).get_by_role("button", name=button).click()
        with open(started.value.path(), encoding="utf-8-sig", newline="") as file:
            return started.value.suggested_filename, list(csv.DictReader(file))
