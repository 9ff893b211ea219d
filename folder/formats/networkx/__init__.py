"""Graphs as plain networkx DiGraphs, which belong to their user."""
