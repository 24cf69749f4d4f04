"""`Registry`: named pools from settings."""
