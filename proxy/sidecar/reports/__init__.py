"""The ledger's figures, priced and put into words for `stats`, `usage`, `log` and `top`."""
