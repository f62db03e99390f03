"""Cutting photos, volumes and signals into patches."""
