"""Forward a TCP port, 40 ms late each way: python delay.py HERE THERE PORT"""

import asyncio
import sys
from contextlib import suppress

SECONDS = 0.04


async def carry(reader, writer):
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while data := await reader.read(1 << 20):
            loop.call_later(SECONDS, writer.write, data)
    loop.call_later(SECONDS, writer.close)


async def main(here, there, port):
    async def connect(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(there, port)
        except OSError:
            writer.close()
            return
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    await (await asyncio.start_server(connect, here, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
