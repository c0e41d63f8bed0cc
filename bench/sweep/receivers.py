"""What takes units over HTTP: an endpoint, and workers. Each collects the deliveries that it gets."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sweep.interfaces import Http, Json


class Server(ThreadingHTTPServer):
    # All the work processes of a cluster may connect at once.
    request_queue_size = 256


@contextmanager
def endpoint() -> Iterator[tuple[str, list[Json]]]:
    """Yields its URL, too."""
    seen: list[Json] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(204)
            self.end_headers()

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", seen
        finally:
            server.shutdown()


@contextmanager
def workers(http: Http, count: int) -> Iterator[list[Json]]:
    """Each polls one node for one task at a time, so a unit costs a poll and a report however many there are."""
    seen: list[Json] = []
    ended = threading.Event()

    def work(worker: int) -> None:
        after: Json = {}
        while not ended.is_set():
            polled = http.post("worker/poll", worker, worker=worker, functions=["f"], concurrency=1, after=after)
            after, tasks = polled["after"], polled["tasks"]
            seen.extend([delivery for task in tasks for delivery in task["deliveries"]])
            if outcomes := [{"fence": task["fence"], "done": len(task["deliveries"])} for task in tasks]:
                http.post("worker/report", worker, worker=worker, outcomes=outcomes)

    with ThreadPoolExecutor(count) as pool:
        working = pool.map(work, range(1, count + 1))
        try:
            yield seen
        finally:
            ended.set()
            list(working)
