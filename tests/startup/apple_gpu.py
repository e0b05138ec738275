"""Makes Ray see the GPU of an Apple-silicon Mac, in any process that loads its accelerator managers."""

import sys
from importlib.machinery import PathFinder


class Finder:
    def find_spec(self, name, path, target=None):
        if name != "ray._private.accelerators.apple_gpu":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            for method in "_is_apple_silicon", "_is_metal_gpu_available":
                setattr(module.AppleGPUAcceleratorManager, method, staticmethod(lambda: True))

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, Finder())
