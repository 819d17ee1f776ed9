"""Debian's headless Chromium, which reaches nothing but the server under test."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1440,1200",
)
_PAINTED_AT_MS = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextmanager
def open_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in _FLAGS + ("--no-sandbox",) * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # Given the driver's path, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def wait_until(driver, condition):
    return WebDriverWait(driver, 60, 0.02).until(lambda _: condition())


def open_page(driver, url):
    """Returns the milliseconds until it was painted, with its charts."""
    driver.get(url)
    return driver.execute_async_script(_PAINTED_AT_MS)
