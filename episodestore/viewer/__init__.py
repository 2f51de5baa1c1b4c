"""The browser viewer: a read-only HTTP server, the answers it gives, and the page that asks.

`server.py` takes a request and passes it to `reads.py`, which has one case for each of the page's questions. The table
is answered by `listing.py`, and the player by `player.py`, `plots.py` and `window.py`. The page itself, in `page/`, is
plain JavaScript modules with no build step.
"""
