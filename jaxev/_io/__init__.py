"""Users' arrays and labels on the way in, and tables and files on the way out."""
