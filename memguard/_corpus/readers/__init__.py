"""One reader for each format that is not lines of text. `base.Reader` is their interface."""
