raw = b"x" * 200_000_000
index = [float(n) for n in range(4_000_000)]  # TOP
del raw
first = b"y" * 120_000_000
second = b"z" * 120_000_000
