"""On the path of every Python in a trial. That may be any Python, so it cannot import memguard."""
