"""Finding the walks under a path, and their labels, before any frame is decoded."""
