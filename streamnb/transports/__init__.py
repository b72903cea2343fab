"""Where records come from and where messages go."""
