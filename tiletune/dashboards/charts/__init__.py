"""Charts, laid out on the server. A template draws them, so a browser loads no library."""
