"""The GPU itself: its activity records, its stream and its memory."""
