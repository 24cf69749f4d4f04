"""What an executor shares with its workers: sizes, threads, policies and exit."""
