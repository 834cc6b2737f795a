"""A whole export is parsed with json.load."""

import json

with open("tweets.json") as file:
    tweets = json.load(file)
print(len(tweets), sum(len(tweet["entities"]["tags"]) for tweet in tweets))
