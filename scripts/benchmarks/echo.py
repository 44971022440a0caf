"""Prints the microseconds that one round trip takes, between asyncio's client and its server."""

import asyncio
import time

ROUND_TRIPS = 5000


async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while line := await reader.readline():
        writer.write(line)
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    began = time.perf_counter()
    for _ in range(ROUND_TRIPS):
        writer.write(b"hello\n")
        await reader.readline()
    print((time.perf_counter() - began) / ROUND_TRIPS * 1e6)
    writer.write_eof()
    await reader.read()


if __name__ == "__main__":
    asyncio.run(main())
