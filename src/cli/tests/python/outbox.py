"""Runs the outbox relay against a PostgreSQL of its own, and kills it again and again.

usage: outbox.py NODE_URL...   It prints how often it killed the relay, once all rows are sent.
"""

import glob
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

EXAMPLES = Path(__file__).parents[4] / "docs/examples/python"
QUEUES, EACH = 10, 300


def relay_while_killing(url):
    with psycopg.connect(url, autocommit=True) as database:
        database.execute((EXAMPLES / "outbox.sql").read_text())
        # A slow commit widens the gap in which quorun has the rows and the table has them too.
        database.execute("""
            CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER slow AFTER DELETE ON outbox INITIALLY DEFERRED
                FOR EACH ROW WHEN (OLD.id % 100 = 0) EXECUTE FUNCTION dawdle()
        """)
        insert = """
            INSERT INTO outbox (queue, function, data)
            SELECT 'Q' || n %% %s, 'ship', to_json(n / %s) FROM generate_series(0, %s - 1) n
        """
        database.execute(insert, [QUEUES, QUEUES, QUEUES * EACH])
        with database.transaction(force_rollback=True):
            database.execute("INSERT INTO outbox (queue, function) VALUES ('NEVER', 'ship')")

        def rows():
            return database.execute("SELECT count(*) FROM outbox").fetchone()[0]

        def is_committing():
            return database.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone() is not None

        kills, chance, deadline = 0, random.Random(7), time.monotonic() + 120
        while left := rows():
            relay = subprocess.Popen([sys.executable, EXAMPLES / "outbox_relay.py", url, *sys.argv[1:]])
            mid_commit = kills % 2 == 0
            while rows() == left and not (mid_commit and is_committing()):
                assert relay.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
            time.sleep(chance.random() / 100)
            relay.kill()
            relay.wait()
            database.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            )
            kills += 1
        print(kills)


programs = max(glob.glob("/usr/lib/postgresql/*/bin"))
user = "nobody" if os.getuid() == 0 else None
with tempfile.TemporaryDirectory() as folder:
    if user:
        shutil.chown(folder, user)

    def run(program, *arguments):
        command = [f"{programs}/{program}", "-D", f"{folder}/data", *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    run("initdb", "--no-sync", "--auth=trust", "--username=shop")
    run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-c listen_addresses= -c unix_socket_directories={folder}")
    try:
        relay_while_killing(f"host={folder} user=shop dbname=postgres")
    finally:
        run("pg_ctl", "stop", "-m", "immediate")
