"""One module a format. `layouts` tells which format a path holds, and where its splits are."""
