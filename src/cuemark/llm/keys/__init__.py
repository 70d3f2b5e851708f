"""What counts when two requests are matched."""
