"""`python -m memguard`."""

from memguard._cli.main import main

if __name__ == "__main__":
    main()
