"""Token files: writing, reading, checking and exporting them."""
