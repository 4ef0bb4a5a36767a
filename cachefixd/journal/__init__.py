"""What was sent for each request, and how a new request finds the one that it continues."""
