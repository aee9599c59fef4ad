"""`report.html`, and a study's table."""
