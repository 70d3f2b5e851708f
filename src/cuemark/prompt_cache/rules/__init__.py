"""The rules that give a call its finding: a broken prefix, a misplaced cache marker, or a short read."""
