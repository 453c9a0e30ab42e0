"""What the series are about: entities, labels, events and senders."""
