def count_pairs():
    pairs = {(n, n + 1): n for n in range(2_000_000)}  # TOP
    return len(pairs)


count = count_pairs()
kept = [str(n) for n in range(count // 2)]
