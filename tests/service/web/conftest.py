import time

import pytest


@pytest.fixture(scope="session")
def chromium():
    from browser import open_browser

    browser = open_browser()
    yield browser
    browser.quit()


@pytest.fixture
def central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()
