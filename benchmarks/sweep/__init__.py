"""Export one small member of every architecture in five libraries. See docs/libraries.md."""
