"""Files become cases."""
