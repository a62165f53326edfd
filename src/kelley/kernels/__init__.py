"""Every Numba kernel. They take and give arrays only."""
