"""Spilling memory to disk. The work is done in C: start with `_native/spill/spill.h`."""
