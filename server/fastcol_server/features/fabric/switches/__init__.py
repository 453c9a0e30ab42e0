"""What switches report, and the files that say how they are cabled."""
