"""`vcr_marker = true`: serving a suite that was written for vcrpy."""
