"""From the ledger to rows, a Parquet file and a table."""
