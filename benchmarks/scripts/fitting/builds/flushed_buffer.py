import time

for _ in range(4):
    rows = []
    for _ in range(100):
        rows.append(b"r" * (6 << 20))
        time.sleep(0.02)
