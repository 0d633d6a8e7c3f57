"""The supervisor, the Celery worker and the measuring process."""
