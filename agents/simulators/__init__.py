"""An environment as the user gave it: its spec, its instances, batches of them, and worker processes."""
