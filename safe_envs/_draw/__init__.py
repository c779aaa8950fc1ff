"""Canvas, window and keyboard. Only ``window`` can be imported without loading pygame."""
