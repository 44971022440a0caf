"""An event as a descriptor of the host: its pipe, its shared ring and its signals."""
