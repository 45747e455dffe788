"""From conversations to ids and loss masks: a chat template renders each, and marks say what to learn."""
