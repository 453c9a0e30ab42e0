"""Files from a host: NIC traffic, LLDP neighbours and what NCCL writes."""
