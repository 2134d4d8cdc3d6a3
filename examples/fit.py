"""One point of a sweep: fits a line by gradient descent, and fails if that diverges.

jobwise submit --each rate=0.01,0.1,5 --each seed=1,2 -- python3 fit.py {rate} {seed}
"""

import random
import sys

rate, chance = float(sys.argv[1]), random.Random(int(sys.argv[2]))
points = [(x / 10, 3 * x / 10 + chance.gauss(0, 0.1)) for x in range(20)]
slope = 0.0
for _ in range(1000):
    loss = sum((slope * x - y) ** 2 for x, y in points) / len(points)
    slope -= rate * sum(2 * x * (slope * x - y) for x, y in points) / len(points)
print(f"slope {slope:.3f}, loss {loss:.4f}")
