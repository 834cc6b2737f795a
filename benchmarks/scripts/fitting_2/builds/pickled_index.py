import pickle

stored = pickle.dumps({f"key {n}": (n, str(n)) for n in range(1_500_000)})
index = pickle.loads(stored)
print(sum(value[0] for value in index.values()))
