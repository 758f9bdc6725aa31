"""Where outputs and data lie: in a folder or in S3. All other code sees only local paths."""
