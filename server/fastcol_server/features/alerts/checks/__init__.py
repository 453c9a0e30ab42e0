"""A check for each type of rule. Each says where its rule fires, and where it cannot tell."""
