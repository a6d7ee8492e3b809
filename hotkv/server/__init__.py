"""Connections, RESP, the gate, users, and the commands about those."""
