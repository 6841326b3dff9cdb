"""Arrays, tables and keys in; tidy tables out."""
