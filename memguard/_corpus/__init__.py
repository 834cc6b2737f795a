"""Reads files as records, for scans, samples and builds."""
