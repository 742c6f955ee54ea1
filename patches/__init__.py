"""The built-in patches: one folder a library, and `operators` for those of torch itself."""
