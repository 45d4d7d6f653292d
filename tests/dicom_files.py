"""DICOM files made for tests."""

import numpy as np
from pydicom import Dataset, uid

AXIAL = [1, 0, 0, 0, 1, 0]


def item(**elements):
    data = Dataset()
    for keyword, value in elements.items():
        setattr(data, keyword, value)
    return data


def dataset(pixels, photometric="MONOCHROME2", bits=None, **elements):
    usual = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT", "PatientID": "p1"}
    data = item(**usual | elements)
    data.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits or pixels.itemsize * 8)
    data.SOPInstanceUID = elements.get("SOPInstanceUID", data.SOPInstanceUID)
    return data


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def write(path, pixels, photometric="MONOCHROME2", bits=None, **elements):
    return save(path, dataset(pixels, photometric, bits, **elements))


def write_series(folder, slices, positions=None, prefix="", **elements):
    """A CT series of `[slices, rows, columns]` in Hounsfield units, 2 mm apart unless `positions` are given."""
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": uid.generate_uid(),
        "ImageOrientationPatient": AXIAL,
        "PixelSpacing": [0.5, 0.75],
        "SliceThickness": 2,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    positions = [(0, 0, 2 * index) for index in range(len(slices))] if positions is None else positions
    return [
        write(
            folder / f"{prefix}{index}.dcm",
            (plane + 1024).astype(np.int16),
            ImagePositionPatient=[round(float(value), 4) for value in position],
            **usual | elements,
        )
        for index, (plane, position) in enumerate(zip(slices, positions, strict=True))
    ]


def hounsfield(shape=(5, 6, 8), seed=0):
    return np.random.default_rng(seed).integers(-1000, 1400, shape).astype(np.int16)
