"""Forecasts: trials on samples, a model of their growth, and advice."""
