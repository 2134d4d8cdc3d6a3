"""What a keeper measures and notices while a step runs, and gathers after it."""
