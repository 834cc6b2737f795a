"""Files as records: open, scan, sample."""
