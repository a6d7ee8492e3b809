"""The command table, and one module per family: take arguments, call the core, shape the reply."""
