"""Which child processes are a block's, and how they are ended when it trips."""
