"""usage: delay.py PORT TARGET_PORT MILLISECONDS

Forwards connections on loopback, and delays what travels in each direction by that long.
"""

import asyncio
import sys

PORT, TARGET, DELAY = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1000


async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(1000)

    async def deliver() -> None:
        while (piece := await on_the_way.get())[1]:
            await asyncio.sleep(piece[0] - loop.time())
            sink.write(piece[1])
        sink.close()

    delivering = asyncio.create_task(deliver())
    try:
        while data := await source.read(1 << 20):
            await on_the_way.put((loop.time() + DELAY, data))
    except ConnectionError:
        pass
    await on_the_way.put((0, b""))
    await delivering


async def forward(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
    far_in, far_out = await asyncio.open_connection("127.0.0.1", TARGET)
    await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))


async def main() -> None:
    await (await asyncio.start_server(forward, "127.0.0.1", PORT)).serve_forever()


asyncio.run(main())
