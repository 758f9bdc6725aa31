"""Headless Chromium, which may load only the page under test."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

import shell

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")


@contextmanager
def opened(url, within):
    """The page, with `problems`: script errors, dialogs, and requests from outside `within`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1900, "height": 2200})
        page.set_default_timeout(90_000)
        page.problems = []

        def refuse(route):
            page.problems.append(route.request.url)
            route.abort()

        page.route(lambda each: not each.startswith(within), refuse)
        page.route("**/assistant/**", lambda route: route.abort())  # it looks for model servers
        if url.startswith("file:"):  # MLflow's own errors are not ours to test
            page.on("pageerror", lambda error: page.problems.append(error))
        page.on("dialog", lambda dialog: (page.problems.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        yield page


@contextmanager
def dashboard(output, log, name):
    """The page behind the link that `adaptmt ui` prints for a run, and the server's process."""
    port = shell.free_port()
    with shell.background(*shell.ADAPTMT, "ui", output, "--port", port, log=log) as process:
        shell.wait_for(lambda: shell.is_open(port) or process.poll() is not None, 120)
        link = re.search(rf"^{name}: (\S+)", log.read_text("utf-8"), re.M)[1]
        with opened(link, f"http://127.0.0.1:{port}/") as page:
            yield page, process
