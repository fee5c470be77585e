"""Diagnose failed AI-agent runs, remember them in a graph, and catch them coming back."""
