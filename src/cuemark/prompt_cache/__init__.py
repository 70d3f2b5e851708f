"""The prompt cache: the ledger of marks, projection, assertions and a simulator."""
