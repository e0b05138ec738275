"""Where data lies and how it is stored: locations, atomic files, caches, shards and the label table."""
