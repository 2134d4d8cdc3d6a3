"""What a job asks for, and the surroundings in which it runs."""
