"""The same operations through the command line, the HTTP API and the console. Each has only those that it offers."""

import html
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from typing import Any

from nodes import TIMEOUT, Nodes

Json = dict[str, Any]


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def lines(units: list[Json]) -> bytes:
    return "\n".join(map(json.dumps, units)).encode()


class Cli:
    def __init__(self, nodes: Nodes) -> None:
        self.run, self.output = nodes.cli, nodes.output

    def __str__(self) -> str:
        return "CLI"

    def send(self, units: list[Json], client: str = "default") -> None:
        self.run("--client", client, "send", "--file", "-", stdin=lines(units))

    def prepare(self, units: list[Json]) -> None:
        self.run("send", "--prepare", "--file", "-", stdin=lines(units))

    def commit(self, tid: str) -> None:
        self.run("unit", "commit", tid)

    def payload_bytes(self, tid: str) -> int:
        return len(json.dumps(self.run("unit", "show", tid)["calls"][0]["data"]))

    def act(self, verb: str, pattern: str) -> int:
        return int(self.run("queue", verb, pattern, *(["--yes"] if verb == "delete" else []))["changed"])

    def count(self, noun: str) -> int:
        return len(self.run(noun, "list"))

    def depth(self, queue: str) -> int:
        return len(self.run("queue", "units", queue))

    def create_client(self, name: str) -> None:
        self.run("client", "create", name)

    def apply(self, kind: str, definitions: list[Json], client: str = "default") -> int:
        tables = (f"[[{kind}]]\n" + "".join(f"{key} = {toml(it[key])}\n" for key in it) for it in definitions)
        applied = self.run("--client", client, "apply", "-f", "-", stdin="".join(tables).encode())
        return len(applied["created"] + applied["changed"])

    def delete_jobs(self, pattern: str) -> None:
        self.run("job", "delete", pattern, "--yes")

    def raise_event(self, name: str) -> None:
        self.run("event", "raise", name)

    def submit(self, argv: list[str]) -> int:
        return int(self.run("job", "submit", "--", *argv)["id"])

    def read(self, kind: str, run: int) -> bytes:
        return self.output("run", kind, run)


class Web:
    """Each request has a connection of its own, so threads can share this."""

    def __init__(self, nodes: Nodes) -> None:
        self.urls = nodes.urls
        secure = [urllib.request.HTTPSHandler(context=nodes.tls)] if nodes.tls else []
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), *secure)
        self.opener.addheaders = [("Authorization", f"Bearer {nodes.token}"), ("Sec-Fetch-Site", "same-origin")]

    def fetch(self, path: str, body: bytes | None = None, node: int = 0) -> bytes:
        try:
            with self.opener.open(self.urls[node % len(self.urls)] + path, body, TIMEOUT) as reply:
                return bytes(reply.read())
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{path}: {error.code}: {error.read().decode()[-500:]}") from None


class Http(Web):
    def __str__(self) -> str:
        return "HTTP"

    def post(self, operation: str, node: int = 0, /, **fields: object) -> Any:
        return json.loads(self.fetch(f"/v1/{operation}", json.dumps(fields).encode(), node))

    def pages(self, operation: str, **fields: object) -> Iterator[Json]:
        yield (page := self.post(operation, **fields))
        while page.get("next") is not None:
            yield (page := self.post(operation, **fields, **{"from": page["next"]}))

    def send(self, units: list[Json], client: str = "default") -> None:
        for first in range(0, len(units), 10_000):
            self.post(f"unit/send?client={client}", units=units[first : first + 10_000])

    def prepare(self, units: list[Json]) -> None:
        self.post("unit/prepare", units=units)

    def commit(self, tid: str) -> None:
        self.post("unit/commit", tid=tid)

    def payload_bytes(self, tid: str) -> int:
        return len(json.dumps(self.post("unit/show", tid=tid)["calls"][0]["data"]))

    def act(self, verb: str, pattern: str) -> int:
        swept = self.post(f"queue/{verb}", pattern=pattern)
        if "pending" in swept:
            swept = self.post("sweep/wait?wait=1m", sweep=swept["pending"])
        return int(swept["changed"])

    def count(self, noun: str) -> int:
        fields = {} if noun == "run" else {"pattern": "*"}
        return sum(len(page["rows"]) for page in self.pages(f"{noun}/list", **fields))

    def depth(self, queue: str) -> int:
        return sum(len(page["rows"]) for page in self.pages("queue/units", pattern=queue))

    def create_client(self, name: str) -> None:
        self.post("client/create", name=name)

    def apply(self, kind: str, definitions: list[Json], client: str = "default") -> int:
        applied = self.post(f"definition/apply?client={client}", set=[{kind: it} for it in definitions])
        return len(applied["created"] + applied["changed"])

    def delete_jobs(self, pattern: str) -> None:
        list(self.pages("job/delete", pattern=pattern))

    def raise_event(self, name: str) -> None:
        self.post("event/raise", name=name)

    def submit(self, argv: list[str]) -> int:
        return int(self.post("job/submit", argv=argv)["id"])

    def read(self, kind: str, run: int) -> bytes:
        pages = self.pages("run/log", id=run, spool=kind == "spool")
        return "".join(entry["text"] for page in pages for entry in page["entries"]).encode()


class Console(Web):
    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes)
        self.opener.add_handler(urllib.request.HTTPCookieProcessor())
        self.fetch("/login", urllib.parse.urlencode({"token": nodes.token, "next": "/icon.svg"}).encode())

    def __str__(self) -> str:
        return "console"

    def page(self, path: str) -> str:
        return self.fetch(path).decode()

    def press(self, operation: str, **fields: object) -> str:
        form = urllib.parse.urlencode({"operation": json.dumps([operation, fields])})
        return self.fetch("/act", form.encode()).decode()

    def links(self, path: str, target: str) -> int:
        """Follows a table to its last page, and counts the different links to `target`."""
        found = set[str]()
        while True:
            page = self.page(path)
            found.update(re.findall(rf'href="/{target}\?([^"]*)"', page))
            if not (onward := re.search(r'rel="next" href="([^"]*)"', page)):
                return len(found)
            path = html.unescape(onward[1])

    def payload_bytes(self, tid: str) -> int:
        return number(r"([\d,]+) bytes", self.page(f"/unit?tid={tid}"))

    def act(self, verb: str, pattern: str) -> int:
        """The page waits 3 s at most, and has no count if the action takes longer."""
        return number(r"([\d,]+) changed", self.press(f"queue.{verb}", pattern=pattern))

    def count(self, noun: str) -> int:
        return self.links(f"/{noun}s", noun)

    def depth(self, queue: str) -> int:
        return self.links(f"/queue?name={queue}", "unit")

    def delete_jobs(self, pattern: str) -> None:
        self.press("job.delete", pattern=pattern)

    def raise_event(self, name: str) -> None:
        self.press("event.raise", name=name)

    def read(self, kind: str, run: int) -> bytes:
        return self.fetch(f"/run/download?id={run}&show={kind}")


def number(pattern: str, page: str) -> int:
    if not (found := re.search(pattern, page)):
        raise RuntimeError(f"the page has no {pattern}: {re.sub('<[^>]*>', ' ', page)[-200:]}")
    return int(found[1].replace(",", ""))
