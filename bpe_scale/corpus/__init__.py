"""Finding shards, cutting them into tasks and streaming their documents."""
