"""What every part needs and none owns: errors, settings, files, progress, devices and workers."""
