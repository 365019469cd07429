"""Tables, figures, web pages and previews, drawn from plain records."""
