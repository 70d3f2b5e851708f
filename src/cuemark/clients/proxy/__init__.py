"""The forward proxy, for child processes and native clients."""
