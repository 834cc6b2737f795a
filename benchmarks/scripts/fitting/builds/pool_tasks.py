import multiprocessing
import time


def work(number):
    block = bytes([number]) * (250 << 20)
    time.sleep(0.7)
    return len(block)


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        pool.map(work, range(16), chunksize=1)
