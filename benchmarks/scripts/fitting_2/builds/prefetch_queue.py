import queue
import threading
import time

batches = queue.Queue(60)
threading.Thread(target=lambda: [batches.put(b"b" * (8 << 20)) for _ in range(250)]).start()
for _ in range(250):
    batches.get()
    time.sleep(0.04)
