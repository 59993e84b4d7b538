"""HTML from plain data: the templates, and the geometry of coloured text and of charts."""
