"""The system calls, each written once and with its checks in the order that Linux has."""
