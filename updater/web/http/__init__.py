"""All that runs on the web server's thread. It shares the interpreter with ingest, so it does as little as it can."""
