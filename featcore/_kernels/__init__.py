"""Compiled inner loops. They trust their arguments: every check is made by the caller."""
