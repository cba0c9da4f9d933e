"""Headless Chromium, driven by Selenium."""

import os
import shutil
from contextlib import suppress

from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from gateway_helpers import wait_until

DESKTOP_SIZE, PHONE_SIZE = (1200, 800), (390, 844)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
).split()


def open_browser():
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser_path, "install chromium, as `make gateway-programs` does"
    assert driver_path, "install chromium-driver, as `make gateway-programs` does"
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in _FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):  # It refuses to start as root.
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    return webdriver.Chrome(options, Service(driver_path))


def resize_viewport(browser, size):
    metrics = {
        "width": size[0],
        "height": size[1],
        "deviceScaleFactor": 1,
        "mobile": size == PHONE_SIZE,
    }
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


class PageDriver:
    """Operates the page that is served on the loopback `port`."""

    def __init__(self, browser, port):
        self.browser, self.address = browser, f"http://127.0.0.1:{port}"

    def open(self, path):
        self.browser.get(self.address + path)

    def evaluate(self, script):
        with suppress(WebDriverException):  # The next view is loading.
            return self.browser.execute_script(f"return {script}")
        return None

    def find_element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def get_texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => e.innerText)")

    def get_text(self):
        return self.evaluate("document.body.innerText") or ""

    def wait_for_text(self, text):
        wait_until(lambda: text in self.get_text())

    def refresh_fragments(self, path=None):
        """Run the page's periodic refresh now, and wait for it."""
        self.browser.execute_script(
            "return refreshFragments(arguments[0] ?? location.pathname + location.search)", path
        )

    def click(self, text, is_double=False):
        """Click the link or button that contains `text`, and wait for the next view."""
        self.wait_for_text(text)
        self.evaluate("window.isOld = true")
        path = f"//main//*[self::a or self::button][contains(., '{text}')]"
        element = self.browser.find_element(By.XPATH, path)
        if is_double:
            ActionChains(self.browser, duration=0).double_click(element).perform()
        else:
            element.click()
        wait_until(lambda: self.evaluate("!window.isOld && document.readyState == 'complete'"))
