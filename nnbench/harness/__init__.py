"""One job becomes one record per implementation: check, explain, measure."""
