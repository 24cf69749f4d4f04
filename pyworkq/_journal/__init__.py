"""`Journal`: tasks on disk, which outlive the process."""
