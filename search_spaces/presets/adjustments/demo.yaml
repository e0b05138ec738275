# The built-in digits. A mirrored digit is no longer that digit, and one pixel is a large shift at 8 x 8.
augmentation: {flip: false, shift: 0}
