"""Awaiting tasks on an asyncio event loop."""
