"""`native`: finding a C function and its signature in another library's object."""
