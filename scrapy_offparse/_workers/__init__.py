"""Worker processes: when they pay, and a job's way there and back."""
