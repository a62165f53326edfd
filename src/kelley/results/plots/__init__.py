"""The canvas, and the figures that serve every builder."""
