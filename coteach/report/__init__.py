"""`report.html`, which is built from the folder of a finished run or audit alone.

What needs the images or the networks is measured beforehand, and kept as `Evidence`.
"""
