"""What model providers send and charge for: usage objects, request shapes and prompt-cache rules."""
