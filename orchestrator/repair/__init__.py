"""Searches for a change to the matrix file that makes a broken image pass."""
