"""Runs inside the user's process and writes facts. It needs only the standard library."""
