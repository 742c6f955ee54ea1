"""Patches of Hugging Face's transformers."""
