"""`farm bisect`: finds the first commit that is slower or wrong."""
