"""Keys and tables held in arrays, with no Python object for a row."""
