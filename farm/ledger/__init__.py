"""The truth about what is planned and done, kept in Redis, and the Celery queue that carries the work."""
