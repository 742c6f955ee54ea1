"""Export one small member of every architecture in whole libraries. See docs/libraries.md."""
