"""A result as text, as a web page, and as tables and figures for a paper."""
