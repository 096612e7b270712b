"""Tables, sentences, plots and the report."""
