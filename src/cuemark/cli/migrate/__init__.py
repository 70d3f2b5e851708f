"""`cuemark migrate`: moving a vcrpy suite by running it."""
