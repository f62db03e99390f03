"""``report.html``: notes from the coding pass, findings on a few rows, advice, and the page that shows them."""
