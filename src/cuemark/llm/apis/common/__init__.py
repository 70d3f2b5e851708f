"""What the files of the APIs are built from."""
