"""The store of one server: a journal, unsealed data in memory, and tiers in LMDB."""
