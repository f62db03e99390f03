"""Dictionary learning: code the rows with the atoms fixed, then refit the atoms to the codes."""
