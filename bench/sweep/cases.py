"""The cases. Each gets an empty cluster and a size, and checks all that it times."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from nodes import Nodes

from sweep import receivers
from sweep.interfaces import Json
from sweep.trial import Trial, expect

SECRET = "whsec_" + "A" * 32

Run = Callable[[Trial, int], None]


class Case(NamedTuple):
    name: str
    run: Run
    largest: int
    unit: str
    tls: bool


CASES: dict[str, Case] = {}


def case(name: str, largest: int, unit: str, *, tls: bool = False) -> Callable[[Run], Run]:
    def add(run: Run) -> Run:
        CASES[name] = Case(name, run, largest, unit, tls)
        return run

    return add


def units(count: int, prefix: object, *, queues: int = 0, size: int = 256) -> list[Json]:
    """In a queue each, unless `queues` is given. A payload is `size` bytes of JSON."""
    data = "x" * (size - 2)
    return [{"function": "f", "queues": [f"{prefix}{n % (queues or count)}"], "data": data} for n in range(count)]


def jobs(count: int, prefix: object, **start: str) -> list[Json]:
    return [{"name": f"{prefix}-{n}", "start": start, "step": [{"program": ["true"]}]} for n in range(count)]


def handler(**target: object) -> list[Json]:
    return [{"name": "h", "functions": ["f"], "target": target}]


def register(t: Trial, prefix: object = "", batch: int = 1) -> None:
    t.http.apply("registration", [{"pattern": f"{prefix}*", "batch": batch}])


def payloads(t: Trial, size: int, count: int) -> None:
    for way in t.programs:
        sent = [unit | {"tid": f"{way}-{n}"} for n, unit in enumerate(units(count, way, queues=1, size=size))]
        with t.timed(f"send {count}", way, units=count):
            way.send(sent)
    for reader in t.all:
        with t.timed("show one", reader):
            expect(reader.payload_bytes("CLI-0"), size)
    pulled = t.nodes.folder / "pulled"
    with t.timed(f"pull {count}", t.cli, units=-count):
        t.cli.output("queue", "pull", "CLI0", "--single", "--", "sh", "-c", 'cat >> "$0"', pulled)
    expect(pulled.read_bytes().count(b'"' + b"x" * (size - 2) + b'"'), count)
    with receivers.workers(t.http, 1) as seen, t.timed(f"receive {count}", t.http, units_done=count):
        register(t, t.http)
    expect([len(json.dumps(delivery["calls"][0]["data"])) for delivery in seen], [size] * count)


case("small-payloads", 1_600, "bytes")(partial(payloads, count=50))
case("payloads", 160_000, "bytes")(partial(payloads, count=50))
case("large-payloads", 16 << 20, "bytes")(partial(payloads, count=1))
case("tls", 160_000, "bytes", tls=True)(partial(payloads, count=50))


@case("sdk-tls", 160_000, "bytes", tls=True)
@case("sdk-large-payloads", 16 << 20, "bytes")
@case("sdk-payloads", 160_000, "bytes")
@case("sdk-small-payloads", 1_600, "bytes")
def sdk_payloads(t: Trial, size: int) -> None:
    t.bench("hot", payload=size, items=size)


@case("sdk-workers", 100, "workers")
def sdk_workers(t: Trial, size: int) -> None:
    t.bench("ordered", workers=size, items=1)


@case("deep-queue", 20_000, "units")
def deep_queue(t: Trial, size: int) -> None:
    for way in t.programs:
        sent = units(size, way, queues=1)
        with t.timed("send", way, units=size):
            way.send(sent)
    for reader in t.all:
        with t.timed("list", reader):
            expect(reader.depth("CLI0"), size)
    t.http.apply("handler", handler(command=["true"]))
    with t.timed("run in batches of 100", "command", units_done=size):
        register(t, t.cli, batch=100)


@case("several-queues", 1_000, "units")
def several_queues(t: Trial, size: int) -> None:
    """Each unit shares a queue with the two before it, so that all form one chain."""
    for way in t.programs:
        sent = [{"function": "f", "queues": [f"{way}{n + k}" for k in range(3)], "data": n} for n in range(size)]
        with t.timed("send, each to 3", way, units=size, queues=size + 2):
            way.send(sent)
    with receivers.workers(t.http, 1) as seen, t.timed("receive", t.http, units_done=size):
        register(t, t.http)
    expect([delivery["calls"][0]["data"] for delivery in seen], list(range(size)))


@case("wide-unit", 10_000, "queues")
def wide_unit(t: Trial, size: int) -> None:
    for way in t.programs:
        with t.timed("send one to all", way, units=1, queues=size):
            way.send([{"function": "f", "queues": [f"{way}{n}" for n in range(size)]}])
    t.http.apply("handler", handler(command=["true"]))
    with t.timed("run it", "command", units_done=1, queues=-size):
        register(t, t.http)


@case("transactions", 10_000, "units")
def transactions(t: Trial, size: int) -> None:
    sent = units(size, "Q")
    with t.timed("send", t.http, units=size):
        t.http.send(sent)
    for way in t.programs:
        sent = [unit | {"tid": f"{way}-{n}"} for n, unit in enumerate(units(size, way))]
        with t.timed("prepare", way, units=size):
            way.prepare(sent)
        with t.timed("commit", way):
            way.commit(f"{way}-0")
        expect({row["status"] for row in t.cli.run("queue", "tally")}, {"READY"})


@case("command-handlers", 1_000, "units")
def command_handlers(t: Trial, size: int) -> None:
    handled = t.nodes.folder / "handled"
    t.http.apply("handler", handler(command=["sh", "-c", 'echo "$QUORUN_TID" >> "$0"', str(handled)]))
    t.http.send(units(size, "Q"))
    with t.timed("run", "command", units_done=size):
        register(t)
    expect(len(handled.read_text().splitlines()), size)


@case("http-handlers", 5_000, "units")
def http_handlers(t: Trial, size: int) -> None:
    with receivers.endpoint() as (url, seen):
        t.http.apply("handler", handler(http={"url": url, "secret": SECRET}))
        t.http.send(units(size, "Q"))
        with t.timed("run", "endpoint", units_done=size):
            register(t)
    expect(len(seen), size)


@case("outbound", 50_000, "units")
def outbound(t: Trial, size: int) -> None:
    with Nodes() as far:
        t.cli.run("destination", "set", "far", "--cluster", far.profile, "--store")
        for way in t.programs:
            for shape, queues in ("one queue", 1), ("a queue each", size):
                sent = [unit | {"to": "far"} for unit in units(size, way, queues=queues)]
                with t.timed(f"send and deliver, {shape}", way):
                    way.send(sent)
                    t.http.post("queue/wait?to=far&wait=1m", pattern="*")
        expect(far.cli("client", "list")[0]["units"], 4 * size)


@case("events", 1_000, "jobs")
def events(t: Trial, size: int) -> None:
    t.http.apply("event", [{"name": "go"}])
    t.http.apply("job", jobs(size, "job", after_event="go"))
    for way in t.all:
        with t.timed("raise, until all have run", way, runs_finished=size):
            way.raise_event("go")
    for way in t.all:
        with t.timed("list the runs", way):
            # Each job, and the clean-up, also has a run that waits.
            expect(way.count("run"), (len(t.all) + 1) * size + 1)


@case("apply", 10_000, "jobs")
def apply(t: Trial, size: int) -> None:
    defined = jobs(size, "job", cron="30 2 29 2 *")
    for way in t.programs:
        with t.timed("create", way, jobs=size):
            expect(way.apply("job", defined), size)
        with t.timed("the same again", way):
            expect(way.apply("job", defined), 0)
        way.delete_jobs("job-*")


@case("jobs", 100_000, "jobs")
def many_jobs(t: Trial, size: int) -> None:
    for way in t.all:
        for part in range(10):
            t.http.apply("job", jobs(size // 10, f"job-{part}", cron="30 2 29 2 *"))
        if way is t.cli:
            with t.timed("export", way):
                expect(t.cli.output("export").count(b'name = "job-'), size)
        with t.timed("list", way):
            expect(way.count("job"), size + 1)
        with t.timed("delete", way, jobs=-size):
            way.delete_jobs("job-*")


@case("logs", 400_000, "lines of 80 bytes")
def logs(t: Trial, size: int) -> None:
    line = "x" * 79
    for way in t.programs:
        with t.timed("write", way, runs_finished=1):
            run = way.submit(["sh", "-c", f"yes {line} | head -n {size}"])
    for kind in "log", "spool":
        for reader in t.all:
            with t.timed(f"read the {kind}", reader):
                text = reader.read(kind, run)
            expect(text.count(f"{line}\n".encode()), size)
    with t.timed("the run's page", t.console):
        expect(line in t.console.page(f"/run?id={run}"), True)


@case("bulk", 50_000, "queues")
def bulk(t: Trial, size: int) -> None:
    for way in t.all:
        t.http.send(units(size, way))
        with t.timed("list", way):
            expect(way.count("queue"), size)
        for verb, change in ("stop", 0), ("restart", 0), ("delete", -size):
            with t.timed(verb, way, queues=change):
                expect(way.act(verb, f"{way}*"), size)


@case("recovery", 100_000, "units")
def recovery(t: Trial, size: int) -> None:
    t.cli.send(units(size, "Q", queues=size // 10))
    backup = t.nodes.folder / "backup"
    with t.timed("back up", t.cli):
        t.cli.run("backup", "create", backup)
    for how, kill in ("a kill", True), ("a stop", False):
        t.nodes.stop(kill=kill)
        with t.timed(f"start after {how}", t.cli):
            t.nodes.start()
            expect(t.cli.run("client", "list")[0]["units"], size)
    t.nodes.stop()
    new = Nodes()
    with t.timed("restore", t.cli):
        new.cli("backup", "restore", backup, "--config", new.config("a"))
    with ExitStack() as stack:
        with t.timed("start after a restore", t.cli):
            stack.enter_context(new)
        new.cli("cluster", "verify")
        expect(new.cli("client", "list")[0]["units"], size)


@case("clients", 100, "clients")
def clients(t: Trial, size: int) -> None:
    with receivers.endpoint() as (url, seen):
        for way in t.programs:
            with t.timed("create, and run 10 units in each", way, units_done=10 * size):
                for name in (f"{way}-{n}" for n in range(size)):
                    way.create_client(name)
                    way.apply("handler", handler(http={"url": url, "secret": SECRET}), name)
                    way.apply("registration", [{"pattern": "*"}], name)
                    way.send(units(10, "Q"), name)
    expect((len(seen), len({delivery["client"] for delivery in seen})), (20 * size, 2 * size))


@case("producers", 200, "at once")
def producers(t: Trial, size: int) -> None:
    for way in t.programs:
        with ThreadPoolExecutor(size) as pool, t.timed("send 10 units each", way, units=10 * size):
            list(pool.map(way.send, [units(10, f"{way}{n}-") for n in range(size)]))


@case("workers", 100, "workers")
def workers(t: Trial, size: int) -> None:
    t.http.send(units(50 * size, "Q"))
    with receivers.workers(t.http, size) as seen, t.timed("receive 50 units each", t.http, units_done=50 * size):
        register(t)
    expect(len(seen), 50 * size)
