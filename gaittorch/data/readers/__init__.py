"""Decoding files, on disk or in archives, into frames."""
