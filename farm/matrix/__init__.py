"""From a TOML file to the cases of a run."""
