import time

history = []
for step in range(1000):
    history.append([float(step + n) for n in range(1000)])
    time.sleep(0.012)
