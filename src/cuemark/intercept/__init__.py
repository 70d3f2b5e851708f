"""Catching HTTP calls. Each library's module only translates; the engine decides."""
