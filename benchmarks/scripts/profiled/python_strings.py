names = [f"name {n}" for n in range(200_000)]
rows = [f"row number {n} of the table" for n in range(4_000_000)]  # TOP
total = sum(map(len, rows))
