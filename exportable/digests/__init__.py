"""Recognise source code, whatever its layout. Never imports torch."""
