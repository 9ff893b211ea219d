"""The rule engine: patterns, matching and checked proposals. It knows no op and edits no graph."""
