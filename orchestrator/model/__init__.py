"""Defines the types that the other packages pass to each other, from a Variant to a built Artifact."""
