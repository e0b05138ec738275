import io

import numpy as np
from pydicom import Dataset, uid


def dicom(pixels, interpretation="MONOCHROME2", **tags):
    """A file's bytes."""
    file = Dataset()
    file.SOPClassUID, file.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    file.set_pixel_data(np.asarray(pixels), interpretation, 8 * pixels.itemsize, generate_instance_uid=False)
    file.update(tags)
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()
