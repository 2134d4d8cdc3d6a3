"""What a step is given before it starts: variables, a scratch folder and its files."""
