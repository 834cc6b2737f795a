"""A function or a command in a supervised child."""
