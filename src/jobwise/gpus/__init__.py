"""A node's cards: finding them, keeping them to one pool, and measuring their use."""
