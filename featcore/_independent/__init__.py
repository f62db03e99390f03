"""Linear filters whose outputs are sparse or independent: ICA, and reconstruction ICA."""
