"""Widgets and plots for the walkthrough notebooks."""
