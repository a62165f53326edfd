"""Outcomes seen only for those selected: `range_restriction`."""
