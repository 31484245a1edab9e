"""The ops around attention in a server."""
