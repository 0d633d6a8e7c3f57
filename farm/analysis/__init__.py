"""From result rows to tables, winners and verdicts, in no format yet."""
