"""Finding shards, cutting them into tasks and streaming their documents.

`discovery` turns paths into shards, `tasks` cuts those into parts and tasks and streams a task as batches.
What differs between file formats is behind `formats.base.Reader`.
"""
