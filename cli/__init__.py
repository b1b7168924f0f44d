"""Commands and the HTTP server: parse, call, print."""
