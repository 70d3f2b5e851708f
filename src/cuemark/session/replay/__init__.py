"""Giving the app a recorded or scripted answer, with its timing and faults."""
