import pyarrow as pa

lines = ["a line of text that is about sixty bytes long, or thereabouts"] * 4_000_000
column = pa.array(lines)  # TOP
print(len(column))
