"""Pure functions of arrays. Throughout, larger is better and every p-value is one-sided."""
