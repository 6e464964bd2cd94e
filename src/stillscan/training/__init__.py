"""The trainer that every network of both bundles is trained with."""
