"""The study file: its schema, its expressions and the plan that it describes."""

STUDY_FILE = "study.yaml"  # What a folder stands for, where a study is asked for.
