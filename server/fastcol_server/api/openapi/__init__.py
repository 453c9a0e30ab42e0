"""The OpenAPI description, and what it says of the routes that carry no `About` themselves."""
