"""Put on the path of every Python in a trial. It may be any Python, so it needs no memguard."""
