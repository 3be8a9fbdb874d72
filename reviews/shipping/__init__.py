"""Releases as people read them: their pages, their signed bundles and their bills of materials."""
