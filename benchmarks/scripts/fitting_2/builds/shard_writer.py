import time

for _ in range(3):
    shard = bytearray()
    for _ in range(125):
        shard += b"s" * (4 << 20)
        time.sleep(0.025)
