import io

import pandas as pd

file = io.BytesIO(b"a,b,c,d,e,f\n" + b"1,2,3,4,5,6\n" * 3_000_000)
table = pd.read_csv(file)  # TOP
print(table["a"].sum())
