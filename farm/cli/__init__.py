"""The commands. Each imports what it needs as it runs, so that `farm --help` stays quick."""
