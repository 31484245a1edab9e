"""Makes cases from the rows of a spreadsheet."""
