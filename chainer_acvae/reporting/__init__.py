"""What finished runs show: their table, the papers' claims, and the pages and pictures."""
