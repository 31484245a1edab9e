"""Debian's Chromium, headless, and unable to reach any host."""

import os
import shutil

from selenium import webdriver

PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")


def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAMS[0]
    flags = ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1280,1000"]
    flags += ["--disable-quic", "--no-first-run", "--disable-component-update", "--disable-sync"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(PROGRAMS[1]))
