"""Which cassette a call belongs to, across threads, tasks, queues and servers."""
