"""Athena's SQL: what it accepts, and what that means for Trino. No I/O."""
