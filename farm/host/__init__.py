"""This host's GPUs, cores, folders and secrets."""
