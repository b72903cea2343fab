"""The machinery that counts are kept in: key buffers, the hash index, sparse rows and packing."""
