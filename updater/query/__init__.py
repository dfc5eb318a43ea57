"""Questions about the state."""
