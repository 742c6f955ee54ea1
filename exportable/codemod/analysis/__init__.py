"""What each expression that a `forward` can reach holds, worked out without running it."""
