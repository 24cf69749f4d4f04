"""Task options: retries, and tasks that repeat."""
