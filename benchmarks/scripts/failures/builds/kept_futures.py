"""Every future of a thread pool is kept, with its result."""

import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed


def download(number):
    return bytes([number % 251]) * 500_000


with ThreadPoolExecutor(4) as pool:
    futures = [pool.submit(download, number) for number in range(1000)]
    print(sum(zlib.crc32(future.result()) for future in as_completed(futures)))
