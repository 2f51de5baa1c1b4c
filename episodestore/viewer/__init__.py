"""The browser viewer: an HTTP server, the answers it gives, the edits it makes, and the page that asks.

`server.py` takes a request that `access.py` admits. A GET goes to `reads.py`, which follows the store, and on to
`state.py`, which lists the page's questions. A POST goes to `edits.py`.

The table is answered by `listing.py`; the player by `player.py`, `plots.py` and `window.py`; the other views by
`strips.py`, `overview.py`, `findings.py` and `versions.py`. `checkup.py` runs the doctor and the scores meanwhile.
The page itself, in `page/`, is plain JavaScript modules with no build step: start at `app.js`.
"""
