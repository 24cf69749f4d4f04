"""Passing for the stdlib's executor with code that patches it or reaches into it."""
