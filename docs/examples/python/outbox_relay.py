"""Moves the rows of the table in outbox.sql into quorun, each once. It needs httpx and psycopg.

usage: QUORUN_TOKEN=... outbox_relay.py DATABASE_URL NODE_URL...

The rows are deleted in a transaction that commits only once quorun has them. After a crash in between they are sent
again, and quorun knows them by their TIDs.
"""

import itertools
import os
import sys
import time

import httpx
import psycopg

TAKE = """
    WITH taken AS (
        DELETE FROM outbox WHERE id IN (SELECT id FROM outbox ORDER BY id LIMIT %s FOR UPDATE) RETURNING *
    )
    SELECT json_build_object('tid', tid, 'queues', ARRAY[queue], 'function', function, 'data', data)::text
    FROM taken ORDER BY id
"""
BATCH = 500


def main() -> None:
    headers = {"Authorization": f"Bearer {os.environ['QUORUN_TOKEN']}"}
    nodes, batch = itertools.cycle(sys.argv[2:]), BATCH
    node = next(nodes)
    with psycopg.connect(sys.argv[1]) as database, httpx.Client(headers=headers, timeout=30) as http:
        while True:
            units = [unit for (unit,) in database.execute(TAKE, [batch])]
            try:
                if units:
                    http.post(f"{node}/v1/unit/send", content=f'{{"units": [{",".join(units)}]}}').raise_for_status()
                database.commit()
                batch = min(BATCH, 2 * batch)
                time.sleep(0 if units else 0.1)
            except httpx.HTTPError as error:
                database.rollback()
                reply = error.response if isinstance(error, httpx.HTTPStatusError) else None
                if len(units) > 1:
                    # So a large row is sent alone, and those before a refused one get through.
                    batch = len(units) // 2
                elif reply is not None and reply.is_client_error and reply.status_code != httpx.codes.TOO_MANY_REQUESTS:
                    sys.exit(f"the first row is refused, and none may overtake it: {reply.text}")
                node = next(nodes)
                time.sleep(0.2)


if __name__ == "__main__":
    main()
