"""The browser viewer: a read-only HTTP server, the answers it gives, and the page that asks."""
