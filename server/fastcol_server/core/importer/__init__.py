"""What `fastcol import` needs for any format, and the readers of GPU and kernel logs."""
