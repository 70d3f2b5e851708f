"""What each cause costs, and what its fix would save."""
