"""Catching the app's calls, in this process and in its children. An adapter only translates."""
