"""Everything that is still to be measured on a GPU, in parts that fit a short loan of one."""
