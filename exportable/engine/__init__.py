"""Register, match, apply and undo patches. The engine names no model."""
