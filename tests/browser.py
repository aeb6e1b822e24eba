"""Headless Chromium, for the tests of pages."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium(*flags, **settings):
    """A page that can resolve no host. `settings` are those of a Playwright context."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        arguments = [*_QUIET, _LOOPBACK_ONLY, "--enable-unsafe-swiftshader", *flags]
        browser = driver.chromium.launch(executable_path=program, args=arguments)
        page = browser.new_context(**{"viewport": {"width": 640, "height": 480}, **settings}).new_page()
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def pixels(shown, **options):
    """[H, W, 3] float, a screenshot of a page or an element."""
    return np.array(Image.open(io.BytesIO(shown.screenshot(**options))).convert("RGB"), float)
