"""Results drawn for a terminal or a notebook. Nothing is measured here."""
