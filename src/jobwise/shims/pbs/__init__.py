"""The commands of PBS Pro, Torque and Maui."""
