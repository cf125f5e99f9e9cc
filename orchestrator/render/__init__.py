"""Turns Recipes into Dockerfiles and defs, and jobs and deployments into their scripts. It runs nothing."""
