import hashlib

seen = set()
for salt in range(8):
    with open("reviews.txt", "rb") as file:
        seen.update(hashlib.md5(line + bytes([salt])).digest() for line in file)
