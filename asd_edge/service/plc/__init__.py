"""Modbus TCP and OPC UA: servers of the machines' states, and clients that read their signals.

They run in a separate process, so that no peer can take the interpreter from the scoring thread.
`PlcBridge` starts that process, and exchanges the types of `messages` with it.
"""
