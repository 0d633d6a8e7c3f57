"""The calls that a script times: how they are caught, named, measured and answered."""
