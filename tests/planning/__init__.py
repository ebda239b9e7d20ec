"""Seeded cases for the planner, and the two judges of its choices: an exact solver, and Ray."""
