def load(count):
    records = []
    for n in range(count):
        records.append({"id": n, "text": f"sentence {n}", "score": n / 3})  # TOP
    return records


def main():
    records = load(1_000_000)
    ids = [record["id"] for record in records]
    print(len(ids))


main()
