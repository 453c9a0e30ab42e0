"""Takes batches from senders and makes them durable."""
