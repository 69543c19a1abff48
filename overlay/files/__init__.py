"""Opening the files that users bring, and saying where they are wrong."""
