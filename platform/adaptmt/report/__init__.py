"""The report: one page of charts and tables, from what a job or a sweep left in its output."""
