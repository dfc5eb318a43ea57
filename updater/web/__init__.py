"""HTTP, metrics and the dashboard. aiohttp runs on a thread of its own, and reaches the state only through jobs."""
