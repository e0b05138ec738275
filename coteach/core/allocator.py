"""Settings of the C allocator. Only glibc reads them."""

# Without these, it returns the memory of each picture or batch to the system, and faults it in again for
# the next.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


def keep_freed_memory() -> None:
    """For this process. On freeing a block of up to 32 MiB, glibc raises both thresholds by its size."""
    bytes(31 << 20)
