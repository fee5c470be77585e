"""Stores, patterns, triage, releases and risk. Calls no LLM."""
