from fastcol_server.core.util.hostnames import expand_hosts

__all__ = ["expand_hosts"]
