"""A worker over HTTP. It needs httpx.

usage: QUORUN_TOKEN=... worker.py URL...   with one URL for each node, such as http://127.0.0.1:7401
"""

import asyncio
import os
import random
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import httpx

Json = dict[str, Any]
WORKER = random.getrandbits(53)
CONCURRENCY = 16


async def ship(delivery: Json, order: Any) -> None:
    """After a crash it may see a unit again, with the same TID. Store the TID with the effect to make that once."""
    await asyncio.sleep(0.005)
    print(delivery["tid"], *(queue["name"] for queue in delivery["queues"]), order, flush=True)


FUNCTIONS: dict[str, Callable[[Json, Any], Awaitable[None]]] = {"ship": ship}


class Node:
    """Polls one node without a pause, which renews the lease on the tasks that came from there."""

    def __init__(self, http: httpx.AsyncClient, url: str) -> None:
        self.http, self.url = http, url
        self.lease_start = 0.0
        self.held: set[int] = set()

    async def post(self, url: str, verb: str, body: Json) -> Any:
        """None if the node cannot answer now. Any other refusal ends the worker."""
        try:
            reply = await self.http.post(f"{url.rstrip('/')}/v1/worker/{verb}", json={"worker": WORKER} | body)
        except httpx.TransportError as error:
            print(f"{url} does not answer: {error!r}", file=sys.stderr)
            reply = None
        if reply is None or reply.is_server_error:
            await asyncio.sleep(0.5)
            return None
        if reply.is_error:
            raise RuntimeError(reply.text)
        return reply.json() or {}

    async def poll_forever(self, tasks: asyncio.TaskGroup) -> None:
        offer = {"functions": list(FUNCTIONS), "concurrency": CONCURRENCY, "after": {}}
        while True:
            sent = time.monotonic()
            if (polled := await self.post(self.url, "poll", offer)) is not None:
                offer["after"], self.held = polled["after"], set(polled["held"]) - set(polled["stopping"])
                self.lease_start = sent + polled["lease_offset"] / 1000
                for task in polled["tasks"]:
                    tasks.create_task(self.run(task))

    async def run(self, task: Json) -> None:
        outcome = {"fence": task["fence"], "done": 0}
        handling, started = asyncio.create_task(handle(task, outcome)), time.monotonic()
        while not handling.done() and "failure" not in outcome:
            if task["fence"] not in self.held or time.monotonic() > self.lease_start + task["lost_after_ms"] / 1000:
                outcome["failure"] = {"kind": "lost", "text": "the lease has lapsed"}
            elif time.monotonic() > started + task["timeout_ms"] / 1000:
                outcome["failure"] = {"kind": "crash", "text": "cancelled after its timeout"}
            else:
                await asyncio.wait([handling], timeout=0.1)
        handling.cancel()
        # Any node takes the outcome.
        url = self.url
        while await self.post(url, "report", {"outcomes": [outcome]}) is None:
            url = random.choice(sys.argv[1:])


async def handle(task: Json, outcome: Json) -> None:
    try:
        for delivery in task["deliveries"]:
            for call in delivery["calls"]:
                await FUNCTIONS[call["function"]](delivery, call.get("data"))
            outcome["done"] += 1
    except Exception as error:  # noqa: BLE001
        outcome["failure"] = {"kind": "temporary", "text": repr(error)}


async def main() -> None:
    headers = {"Authorization": f"Bearer {os.environ['QUORUN_TOKEN']}"}
    async with httpx.AsyncClient(headers=headers, timeout=10) as http, asyncio.TaskGroup() as tasks:
        for url in sys.argv[1:]:
            tasks.create_task(Node(http, url).poll_forever(tasks))


if __name__ == "__main__":
    if len(sys.argv) < 2 or "QUORUN_TOKEN" not in os.environ:
        sys.exit(__doc__)
    try:
        asyncio.run(main())
    except ExceptionGroup as failures:
        sys.exit(str(failures.exceptions[0]))
