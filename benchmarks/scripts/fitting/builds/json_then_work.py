import json

with open("tweets.json") as file:
    tweets = json.load(file)
for tweet in tweets * 3:
    json.dumps(tweet)
