"""Every operation of the server, with the rules about who may do and see what.

An operation is a method `(caller, request) -> response` on the messages of proto/. `rpcs`
lists each with the roles that may use it, and `dispatch` is the only way for a transport to run
one. Nothing here knows of sockets, so every transport gets the same rules.
"""
