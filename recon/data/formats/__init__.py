"""One reader for each point or mesh format. Each takes a path, and raises `FormatError` for a bad file."""
