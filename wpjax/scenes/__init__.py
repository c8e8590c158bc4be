"""The `Scene` type, and one reader for each source of scenes."""
