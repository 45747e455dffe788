"""What the commands share: flags, logging, error display and summaries."""
