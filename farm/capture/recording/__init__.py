"""What runs inside the captured program. It needs only the standard library and torch."""
