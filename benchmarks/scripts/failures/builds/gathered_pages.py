"""asyncio.gather holds every response."""

import asyncio


async def fetch(number):
    await asyncio.sleep(0)
    return f"<p>{number}</p>" * 5000


async def main():
    pages = await asyncio.gather(*map(fetch, range(9000)))
    print(sum(map(len, pages)))


asyncio.run(main())
