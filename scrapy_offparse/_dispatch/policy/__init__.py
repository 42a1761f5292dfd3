"""Measures, and decides where each stage runs."""
