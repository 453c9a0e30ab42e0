"""Files from a host: NIC traffic, kernel logs, LLDP neighbours and what NCCL writes."""
