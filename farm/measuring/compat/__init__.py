"""Names of torch and Triton that are private, and may change with any version."""
