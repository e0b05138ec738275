"""From a user's images to what is wrong with them: features, the inspection, and the audit of the labels."""
