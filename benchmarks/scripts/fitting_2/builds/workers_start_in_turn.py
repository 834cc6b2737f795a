import multiprocessing
import time


def serve(seconds):
    model = b"m" * (140 << 20)
    time.sleep(seconds)
    return model


if __name__ == "__main__":
    for number in range(5):
        multiprocessing.Process(target=serve, args=(10 - number,)).start()
        time.sleep(1)
