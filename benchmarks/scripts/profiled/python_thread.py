from concurrent.futures import ThreadPoolExecutor


def work(count):
    return [f"item {n}" * 3 for n in range(count)]  # TOP


header = b"h" * 40_000_000
with ThreadPoolExecutor(1) as pool:
    items = pool.submit(work, 3_000_000).result()
