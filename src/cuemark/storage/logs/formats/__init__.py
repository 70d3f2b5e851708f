"""One importer for each format of log."""
