"""Takes the README's screenshots of the demo, or with a folder, every page: wide and narrow, light and dark."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from selenium import webdriver

ROOT = Path(__file__).parent.parent


def quorun(*arguments: str) -> Any:
    return json.loads(subprocess.check_output(["quorun", "--json", *arguments]))


def pages() -> dict[str, str]:
    run = quorun("run", "list", "--job", "post-sales", "--status", "FINISHED")[-1]["id"]
    tid = quorun("queue", "show", "ORDER_17")["first_tid"]
    lists = {
        name: f"/{name}" for name in ["queues", "schedulers", "jobs", "runs", "timeline", "nodes", "logs", "login"]
    }
    return lists | {
        "overview": "/",
        "queue": "/queue?name=CUSTOMER_4",
        "unit": f"/unit?tid={tid}",
        "job": "/job?name=post-sales",
        "run": f"/run?id={run}",
        "define": "/define?kind=job&name=backup",
    }


def shoot(browser: webdriver.Chrome, url: str, file: Path, width: int, scheme: str) -> None:
    def resize(height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    resize(520)
    browser.get(url)
    time.sleep(0.4)
    resize(min(1100, browser.find_element("tag name", "body").size["height"]))
    browser.save_screenshot(file)


def main() -> None:
    options = webdriver.ChromeOptions()
    for argument in ["--headless", "--no-sandbox"]:
        options.add_argument(argument)
    link = quorun("console")["link"]
    site, paths = link.split("/login")[0], pages()
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        browser.get(link)
        if len(sys.argv) == 1:
            for name, scheme in [("overview", "light"), ("timeline", "dark")]:
                shoot(browser, site + paths[name], ROOT / "docs/images" / f"{name}.png", 1280, scheme)
            return
        for name, path in paths.items():
            for width, scheme in [(1280, "light"), (1280, "dark"), (400, "light"), (400, "dark")]:
                shoot(browser, site + path, Path(sys.argv[1]) / f"{name}-{width}-{scheme}.png", width, scheme)


if __name__ == "__main__":
    main()
