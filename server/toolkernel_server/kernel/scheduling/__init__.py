"""Decides whose turn it is: slots, batches, and fairness between scopes."""
