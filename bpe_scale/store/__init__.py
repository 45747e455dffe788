"""Writing outputs so that a reader sees all of one or none."""
