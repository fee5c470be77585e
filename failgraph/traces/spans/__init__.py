"""Spans in, runs out."""
