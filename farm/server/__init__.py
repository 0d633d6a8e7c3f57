"""The Redis that farm runs by itself when FARM_URL names none."""
