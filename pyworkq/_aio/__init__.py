"""`pool.run`, for asyncio."""
