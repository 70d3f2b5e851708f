"""Calls as a person reads them: transcripts, diffs and the HTML page."""
