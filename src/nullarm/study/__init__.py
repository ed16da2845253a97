"""The study file: its schema, its expressions and the plan that it describes."""
