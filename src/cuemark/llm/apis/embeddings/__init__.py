"""The APIs that turn texts into vectors."""
