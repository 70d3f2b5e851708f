"""Judging and making responses: failures, drift, errors and scripted answers."""
