"""Figures of items, true scores and retests."""
