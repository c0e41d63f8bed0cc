"""Fills a cluster with queues and runs, and times every page. console.sh runs it.

usage: console.py QUEUES RUNS
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
import urllib.request
from pathlib import Path
from typing import Any

URL, NODES = "http://127.0.0.1:7701", {"b": "http://127.0.0.1:7703", "c": "http://127.0.0.1:7705"}
QUEUES, RUNS = int(sys.argv[1]), int(sys.argv[2])
TOKEN = tomllib.loads(Path(os.environ["QUORUN_PROFILE"]).read_text())["token"]
BATCH, JOBS, ROUNDS = 1000, 500, 3
browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
browser.addheaders = [("Authorization", f"Bearer {TOKEN}")]


def quorun(*arguments: str) -> Any:
    return json.loads(subprocess.check_output(["quorun", "--json", *arguments], stderr=subprocess.DEVNULL))


def post(operation: str, body: Any) -> Any:
    return json.load(browser.open(f"{URL}/v1/{operation}", json.dumps(body).encode()))


def fill_queues() -> None:
    """By turns over HTTP and through the SDK, each with one batch in flight."""
    share, rates = QUEUES // (2 * ROUNDS), {"HTTP": list[float](), "SDK": list[float]()}
    for turn, way in enumerate(["HTTP", "SDK"] * ROUNDS):
        numbers = range(turn * share, QUEUES if turn == 2 * ROUNDS - 1 else (turn + 1) * share)
        lines = [json.dumps({"function": "ship", "queues": [f"ORDER_{n}"], "data": {"order": n}}) for n in numbers]
        with tempfile.NamedTemporaryFile("w") as file:
            print(*lines, sep="\n", file=file, flush=True)
            start = time.monotonic()
            if way == "SDK":
                quorun("send", "--file", file.name)
            else:
                for first in range(0, len(lines), BATCH):
                    body = '{"units": [' + ",".join(lines[first : first + BATCH]) + "]}"
                    browser.open(f"{URL}/v1/unit/send", body.encode()).read()
            rates[way].append(len(lines) / (time.monotonic() - start))
    print(*(f"{way}: {statistics.median(all):.0f} units a second" for way, all in rates.items()), sep="; ")


def fill_runs() -> None:
    job = {"start": {"after_event": "go"}, "step": [{"program": ["true"]}]}
    post(
        "definition/apply",
        {"set": [{"event": {"name": "go"}}] + [{"job": job | {"name": f"job-{n}"}} for n in range(JOBS)]},
    )
    for _ in range(RUNS // JOBS):
        post("run/wait?wait=1m", {"id": post("event/raise", {"name": "go"})["runs"][-1]})


def time_pages() -> None:
    browser.open(quorun("console")["link"])
    last, run = f"ORDER_{QUEUES - 1}", RUNS // 2
    pages = [
        "/",
        "/queues",
        "/queues?name=ORDER_77",
        "/queues?show=errors",
        "/queues?show=hanging",
        f"/queue?name={last}",
    ]
    pages += [f"/unit?tid={quorun('queue', 'show', last)['first_tid']}", "/schedulers", "/jobs", "/job?name=job-7"]
    pages += ["/define?kind=job", "/runs", "/runs?status=CANCELED", f"/run?id={run}", "/timeline", "/timeline?width=7d"]
    for page in [*pages, "/nodes", "/logs", "/metrics", "b/metrics", "c/metrics"]:
        # Only the node that leads the client's scheduler serves its series.
        url, times = NODES.get(page[0], URL) + page.lstrip("bc"), []
        for _ in range(11):
            start = time.monotonic()
            size = len(browser.open(url).read())
            times.append(1000 * (time.monotonic() - start))
        print(f"{page:32} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms, {size >> 10:4} KiB")


quorun("queue", "register", "ORDER_*")
fill_runs()
fill_queues()
time_pages()
