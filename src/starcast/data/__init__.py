"""Files and tables in, numbered ratings out; and tables back to files."""
