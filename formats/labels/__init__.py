"""One reader for each label format, and the placing of what they read on images."""
