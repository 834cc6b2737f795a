"""Joins three tables.

Inputs: visits.csv people.csv cities.csv
"""

import pandas as pd

visits, people, cities = (pd.read_csv(f"{name}.csv") for name in ("visits", "people", "cities"))
joined = visits.merge(people, on="user").merge(cities, on="city")
rows = joined[["user", "bio", "name", "seconds"]].to_numpy()
