"""Makes each call of the library, or records it for `bind` or `query`."""
