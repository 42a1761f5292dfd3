"""Work that every crawl's reactor is spared, with no pool at all."""
