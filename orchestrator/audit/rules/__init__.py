"""Holds the audit's rules. Each module reports one kind of problem."""
