"""The guard: watching, tripping, delivering the trip, and adapters for libraries."""
