import platform
import resource

import pytest
import ray

BLOCK_BYTES = 20 << 20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc reads these settings.")
def test_a_private_clusters_worker_reuses_the_memory_of_its_last_batch(cluster):
    @ray.remote
    def page_faults_by_step():
        faults = []
        for _ in range(12):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            activations = [bytearray(BLOCK_BYTES) for _ in range(4)]
            del activations
            faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
        return faults

    assert sum(ray.get(page_faults_by_step.remote())[2:]) < BLOCK_BYTES / resource.getpagesize()
