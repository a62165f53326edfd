"""Seeded studies with noisy scores or items."""
