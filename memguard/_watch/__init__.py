"""The guard: watchdog, gate, delivery and library adapters."""
