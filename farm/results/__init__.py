"""Result rows, from the ledger and from Parquet files."""
