"""Text, tables, numbers and times as people save them, and the reader of GPU logs (`gpulog`)."""
